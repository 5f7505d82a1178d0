# Copy this to .github/workflows/, fill in OWNER twice, and set the repository's Pages source to GitHub Actions.
name: Nightly matrix

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Two runs at once would each save a store that lacks the other's results.
concurrency: firstbad-nightly

env:
  # firstbad is on no index: give its git address, or the path of a checkout.
  FIRSTBAD_SOURCE: git+https://github.com/OWNER/firstbad@main
  FIRSTBAD_STORE: ~/firstbad-store
  MATRIX: matrix/nightly.toml

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    permissions:
      contents: read
      issues: write
    outputs:
      site: ${{ steps.site.outcome }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # firstbad needs 3.11 or newer. It finds or fetches any other Python that the matrix asks for.
          python-version: "3.11"
      - name: Install firstbad, to write the site
        run: python -m pip install "$FIRSTBAD_SOURCE"
      - name: Restore the newest store
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.FIRSTBAD_STORE }}
          key: firstbad-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: firstbad-
      # One issue stays open for as long as a cell fails that is not declared as known, and closes on a green night.
      - name: Run what is new, and keep the issue up to date
        uses: OWNER/firstbad@main
        with:
          mode: nightly
          matrix: ${{ env.MATRIX }}
          options: |
            --max-time=5h
            --max-age=14d
      # Apart from restoring, as the plain cache action saves nothing on a red night.
      - name: Save the store
        if: always()
        uses: actions/cache/save@v4
        with:
          path: ${{ env.FIRSTBAD_STORE }}
          key: firstbad-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Write the site
        if: ${{ !cancelled() }}
        run: firstbad report "$MATRIX" --out "$RUNNER_TEMP/site" --url "https://$GITHUB_REPOSITORY_OWNER.github.io/${GITHUB_REPOSITORY#*/}"
      - id: site
        if: ${{ !cancelled() }}
        uses: actions/upload-pages-artifact@v4
        with:
          path: ${{ runner.temp }}/site

  publish:
    needs: run
    if: ${{ !cancelled() && needs.run.outputs.site == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
