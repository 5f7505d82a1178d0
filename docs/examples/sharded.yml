# nightly.yml, spread over four runners. The stores travel as artifacts, which anyone who can read the repository can download.
name: Nightly matrix in shards

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: firstbad-nightly

env:
  FIRSTBAD_SOURCE: git+https://github.com/OWNER/firstbad@main
  FIRSTBAD_STORE: ~/firstbad-store
  MATRIX: matrix/nightly.toml

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install firstbad
        run: python -m pip install "$FIRSTBAD_SOURCE"
      - name: Restore the newest store
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.FIRSTBAD_STORE }}
          key: firstbad-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: firstbad-
      - name: Run this shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: firstbad run "$MATRIX" --shard "$SHARD" --batch "$GITHUB_RUN_ID" --fail-on new --bisect-new --max-time 5h --max-age 14d
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: store-${{ matrix.shard }}
          path: ${{ env.FIRSTBAD_STORE }}
          overwrite: true
          retention-days: 1

  publish:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install firstbad
        run: python -m pip install "$FIRSTBAD_SOURCE"
      - uses: actions/download-artifact@v4
        with:
          pattern: store-*
          path: ${{ runner.temp }}/shards
      - name: Merge the stores
        run: firstbad merge "$RUNNER_TEMP"/shards/*
      - name: Save the store
        uses: actions/cache/save@v4
        with:
          path: ${{ env.FIRSTBAD_STORE }}
          key: firstbad-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Write the summary and the site
        run: |
          firstbad report "$MATRIX" --format markdown >> "$GITHUB_STEP_SUMMARY"
          firstbad report "$MATRIX" --out "$RUNNER_TEMP/site" --url "https://$GITHUB_REPOSITORY_OWNER.github.io/${GITHUB_REPOSITORY#*/}"
      - uses: actions/upload-pages-artifact@v4
        with:
          path: ${{ runner.temp }}/site
      - id: pages
        uses: actions/deploy-pages@v4
