# The gate, with its settings in the step. `ciel-eval init` writes one that reads them from ciel-eval.yaml.
# Make the job "eval" a required check. Add no `paths:` filter: a required check that never starts blocks the merge.
name: ciel-eval

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled] # the labels ciel-eval:accept and ciel-eval:skip
  merge_group:
  push:
    branches: [main] # makes the baseline
  schedule:
    - cron: "17 5 * * 1" # catches model drift, and keeps the baseline from expiring

permissions: {}

concurrency:
  # A newer push cancels the run of the push before. Other events must not cancel each other: a pull request that is
  # opened with a label starts two runs, and a cancelled required check blocks the merge.
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}-${{ github.event.action }}-${{ github.event.label.name }}
  cancel-in-progress: true

jobs:
  eval:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: org/ciel-eval@v1
        with:
          dataset: evals/cases.yaml
          prompt: evals/prompt.txt
          check: contains_word
          provider: openai
          model: gpt-5.4-mini
          max-rise: cost=20%
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
