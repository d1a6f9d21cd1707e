# Posts the comment for forks, whose own token is read-only. It takes effect from the default branch.
name: Eval comments

on: # zizmor: ignore[dangerous-triggers] it checks out nothing, and reads the results as untrusted data
  workflow_run:
    workflows: [ciel-eval] # the `name` of the workflow that evaluates
    types: [completed]

permissions: {}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      github.event.workflow_run.head_repository.id != github.event.repository.id
    runs-on: ubuntu-latest
    permissions:
      actions: read
      pull-requests: write
    steps:
      - uses: org/ciel-eval@v1
        with:
          mode: comment
