# Copy this to .github/workflows/, and fill in OWNER. firstbad is on no marketplace: name a repository that has it.
name: Dependencies

on:
  pull_request:
  schedule:
    - cron: "23 5 * * 1"

permissions:
  contents: read

jobs:
  test:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          # A blame needs the base of the pull request, and the commits since.
          fetch-depth: 0
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
      - id: tests
        run: uv run --locked pytest
      - name: Say which update broke it
        if: ${{ !cancelled() && github.event.pull_request.user.login == 'dependabot[bot]' }}
        uses: OWNER/firstbad@main
        with:
          mode: blame
          outcome: ${{ steps.tests.outcome }}

  upgrade:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          # New releases run in this job, so the token is kept out of the checkout.
          persist-credentials: false
      - id: upgrade
        uses: OWNER/firstbad@main
        with:
          mode: upgrade
      # Turn on "Allow GitHub Actions to create and approve pull requests", under Settings, Actions, General.
      - uses: peter-evans/create-pull-request@v7
        with:
          branch: upgrade-dependencies
          title: Upgrade the dependencies that pass the tests
          commit-message: Upgrade the dependencies that pass the tests
          body-path: ${{ steps.upgrade.outputs.report }}
