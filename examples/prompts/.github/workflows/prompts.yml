# Gates pull requests on prompt files and their suites. Copy it to .github/workflows/ beside your rienda.yaml, then:
# - set the repository variable RIENDA_SOURCE to where pip finds Rienda, as in git+https://HOST/rienda.git@TAG
# - add each provider's key as a secret, and name it under `env` below
# - make the job `gate` a required check
name: Prompts

on: pull_request # with no `paths`, since a required check that is skipped would block the merge

permissions:
  contents: read

concurrency:
  group: prompts-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the base commit's prompts are the baseline
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install Rienda
        env:
          SOURCE: ${{ vars.RIENDA_SOURCE }}
        run: pip install "rienda[evals] @ ${SOURCE:?Set the repository variable RIENDA_SOURCE}"

      - name: Check that changed text has a new version
        run: rienda prompts check --since "$BASE"

      - name: Run the suites
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          # A pull request that touches none of these spends nothing. Add your code's folders if a suite tests a callable.
          if git diff --quiet "$BASE" HEAD -- prompts evals rienda.yaml; then exit 0; fi
          rienda eval evals/*.yaml --since "$BASE" --junit results/evals.xml --markdown "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: evals
          path: results/
          if-no-files-found: ignore
