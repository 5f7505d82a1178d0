name: firstbad
description: Say which update broke a pull request or a night, or upgrade a lock as far as the tests allow.

inputs:
  mode:
    description: "`blame` explains a red pull request. `nightly` runs a matrix. `upgrade` updates the lock in the checkout."
    required: true
  command:
    description: The command that runs the tests.
    default: pytest
  good:
    description: For `blame`, a revision at which the tests pass. The default is the base of the pull request.
    default: ${{ github.event.pull_request.base.sha }}
  outcome:
    description: For `blame`, the outcome of the step that ran the tests. With `success` there is nothing to search for.
    default: failure
  matrix:
    description: For `nightly`, the matrix file.
    default: ""
  options:
    description: More options for firstbad, one on each line, as in `--group=tests`.
    default: ""
  working-directory:
    description: The project's folder.
    default: .
  token:
    description: The token with which to keep a comment or an issue up to date. Set it to "" to post nothing.
    default: ${{ github.token }}
  name:
    description: Each name has a comment or an issue of its own.
    default: ${{ github.workflow }} ${{ github.job }} ${{ strategy.job-index }}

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
      # setup-python names the folder of libpython only if it may change the job's own environment.
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/firstbad"
        "$RUNNER_TEMP/firstbad/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - id: firstbad
      name: Run firstbad
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs arrive as variables, so the shell never reads them as code.
      env:
        OWN_PYTHON: ${{ steps.python.outputs.python-path }}
        MODE: ${{ inputs.mode }}
        COMMAND: ${{ inputs.command }}
        GOOD: ${{ inputs.good }}
        OUTCOME: ${{ inputs.outcome }}
        MATRIX_FILE: ${{ inputs.matrix }}
        OPTIONS: ${{ inputs.options }}
      run: |
        bin="$RUNNER_TEMP/firstbad/bin"
        report="$RUNNER_TEMP/firstbad-report.md"
        log="$RUNNER_TEMP/firstbad-log.txt"
        export FIRSTBAD_STORE="${FIRSTBAD_STORE:-$RUNNER_TEMP/firstbad-store}"
        export LD_LIBRARY_PATH="${OWN_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        options=(--yes)
        while read -r option; do
          if [ -n "$option" ]; then options+=("$option"); fi
        done <<< "$OPTIONS"

        # Probes get the Python that the job's tests had, and not the one that firstbad runs on.
        version_of() { "$1/bin/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null; }
        jobs_python() {
          version_of "${VIRTUAL_ENV:-.venv}" || grep -oE '^3\.[0-9]+' <<< "${UV_PYTHON:-}" ||
            version_of "${pythonLocation:-${CONDA_PREFIX:-.venv}}" || grep -oE '^3\.[0-9]+' <<< "${PYTHON_VERSION:-}"
        }
        if [ "$MODE" != nightly ] && ! grep -qE '^ *--(python|image)' <<< "$OPTIONS" && python=$(jobs_python); then
          options+=("--python=$python")
        fi

        search() {
          if [ "$MODE" = upgrade ]; then
            "$bin/firstbad" upgrade --write --markdown "${options[@]}" -- "$COMMAND" > "$report"
          elif [ "$MODE" = blame ] && [ "$OUTCOME" = success ]; then
            echo "## The tests pass." > "$report"
          elif [ "$MODE" = blame ] && [ -n "$GOOD" ]; then
            "$bin/firstbad" blame --markdown "--good=$GOOD" "${options[@]}" -- "$COMMAND" > "$report"
          elif [ "$MODE" = nightly ] && [ -n "$MATRIX_FILE" ]; then
            # A failure that is no longer new must still keep the issue open.
            local code=0
            "$bin/firstbad" run --bisect-new "${options[@]}" --fail-on=any -- "$MATRIX_FILE" || code=$?
            if [ "$code" != 2 ]; then "$bin/firstbad" report --format=markdown -- "$MATRIX_FILE" > "$report"; fi
            return "$code"
          else
            echo "error: Set mode to blame, nightly or upgrade. nightly needs matrix, and blame needs good outside a pull request."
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
        if [ "$MODE $status" = "nightly 0" ] || [ "$MODE $OUTCOME" = "blame success" ]; then
          echo "green=true" >> "$GITHUB_OUTPUT"
        fi
        echo "report=$report" >> "$GITHUB_OUTPUT"
        exit "$status"
    - id: post
      name: Keep the comment or the issue up to date
      if: ${{ !cancelled() && inputs.mode != 'upgrade' && inputs.token != '' && steps.firstbad.outputs.report != '' }}
      shell: bash
      # Only this step has the token, as the one before runs new releases.
      env:
        GH_TOKEN: ${{ inputs.token }}
        GH_ENTERPRISE_TOKEN: ${{ inputs.token }}
        NAME: ${{ inputs.name }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        REPORT: ${{ steps.firstbad.outputs.report }}
        GREEN: ${{ steps.firstbad.outputs.green }}
      run: |
        # A pull request from a fork has a token that cannot write, which is no reason to fail its job.
        trap '[ $? = 0 ] || echo "::warning::Nothing was posted. That takes gh, and permission to write to pull-requests or issues."; exit 0' EXIT
        issues="$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues"
        body="$RUNNER_TEMP/firstbad-body.md"
        MARK="<!-- firstbad $(cksum <<< "$NAME" | cut -d ' ' -f 1) -->"
        export MARK
        {
          echo "$MARK"
          if [ "$GREEN" = true ]; then printf '**All is green again.** '; fi
          printf '[This run](%s) has the whole report.\n\n' "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          # GitHub takes 65,536 characters. The last line may be cut in the middle of one.
          head -c 60000 "$REPORT" | if [ "$(wc -c < "$REPORT")" -gt 60000 ]; then sed '$d'; else cat; fi
        } > "$body"
        send() { gh api --silent --method "$@" --field "body=@$body"; }
        marked='.[] | select(.body // "" | startswith(env.MARK))'

        if [ -n "$PULL_REQUEST" ]; then
          # Anybody can copy the mark into a comment. The job's own token belongs to a bot, and has no user.
          ME=$(gh api "$GITHUB_API_URL/user" --jq .login 2>/dev/null) || ME=""
          export ME
          ours="$marked | select(.user.type == \"Bot\" or .user.login == env.ME) | .id"
          found=$(gh api --paginate "$issues/$PULL_REQUEST/comments?per_page=100" --jq "$ours" | sed -n 1p)
          if [ -n "$found" ]; then
            send PATCH "$issues/comments/$found"
          elif [ "$GREEN" != true ]; then
            send POST "$issues/$PULL_REQUEST/comments"
          fi
        else
          found=$(gh api --paginate "$issues?labels=firstbad&state=all&per_page=100" --jq "$marked | [.number, .state] | @tsv" | sed -n 1p)
          read -r number state <<< "$found"
          if [ -z "$number" ] && [ "$GREEN" != true ]; then
            send POST "$issues" --raw-field "title=firstbad: $GITHUB_WORKFLOW is failing" --raw-field 'labels[]=firstbad'
          elif [ "$GREEN" != true ]; then
            send PATCH "$issues/$number" --raw-field state=open
          elif [ "$state" = open ]; then
            send PATCH "$issues/$number" --raw-field state=closed
          fi
        fi
