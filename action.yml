name: firstbad
description: Say which update broke a pull request, or upgrade a lock as far as the tests allow.

inputs:
  mode:
    description: "`blame` explains a red pull request. `upgrade` updates the lock in the checkout."
    required: true
  command:
    description: The command that runs the tests.
    default: pytest
  good:
    description: For `blame`, a revision at which the tests pass. The default is the base of the pull request.
    default: ${{ github.event.pull_request.base.sha }}
  options:
    description: More options for firstbad, one on each line, as in `--group=tests`.
    default: ""
  working-directory:
    description: The project's folder.
    default: .

outputs:
  report:
    description: The path of the report, in Markdown. For `upgrade`, it is the body of a pull request.
    value: ${{ steps.firstbad.outputs.report }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install firstbad
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/firstbad"
        "$RUNNER_TEMP/firstbad/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - id: firstbad
      name: Run firstbad
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs arrive as variables, so the shell never reads them as code.
      env:
        MODE: ${{ inputs.mode }}
        COMMAND: ${{ inputs.command }}
        GOOD: ${{ inputs.good }}
        OPTIONS: ${{ inputs.options }}
      run: |
        bin="$RUNNER_TEMP/firstbad/bin"
        report="$RUNNER_TEMP/firstbad-report.md"
        log="$RUNNER_TEMP/firstbad-log.txt"
        export FIRSTBAD_STORE="${FIRSTBAD_STORE:-$RUNNER_TEMP/firstbad-store}"
        options=(--yes)
        while read -r option; do
          if [ -n "$option" ]; then options+=("$option"); fi
        done <<< "$OPTIONS"

        search() {
          if [ "$MODE" = upgrade ]; then
            "$bin/firstbad" upgrade --write --markdown "${options[@]}" -- "$COMMAND" > "$report"
          elif [ "$MODE" = blame ] && [ -n "$GOOD" ]; then
            "$bin/firstbad" blame --markdown "--good=$GOOD" "${options[@]}" -- "$COMMAND" > "$report"
          else
            echo "error: Set mode to blame or upgrade. Outside a pull request, blame also needs good."
            return 2
          fi
        }

        : > "$report"
        status=0
        search 2>&1 | tee "$log" || status=$?
        if [ ! -s "$report" ]; then
          { printf '## firstbad could not answer\n\n'; tail -n 1 "$log" | sed 's/^/    /'; } > "$report"
        fi
        cat "$report" >> "$GITHUB_STEP_SUMMARY"
        echo "report=$report" >> "$GITHUB_OUTPUT"
        exit "$status"
