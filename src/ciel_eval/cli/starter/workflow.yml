name: ciel-eval

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "17 5 * * 1" # weekly: catches model drift, and keeps the baseline from expiring

permissions: {}

concurrency:
  # A newer push cancels the run of the push before. Other events must not cancel each other: a pull request that is
  # opened with a label starts two runs, and a cancelled required check blocks the merge.
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}-${{ github.event.action }}-${{ github.event.label.name }}
  cancel-in-progress: true

jobs:
  eval:
    name: eval
    runs-on: ubuntu-latest
    permissions:
      contents: read # the checkout and its commits
      actions: read # the results of earlier runs
      pull-requests: write # the comment and the labels
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: org/ciel-eval@v1
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
