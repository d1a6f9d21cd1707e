# The host action runs on the runner itself, so it sees the job's packages, programs and localhost.
name: Service evals

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group:
  push:
    branches: [main]

permissions: {}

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
      - uses: actions/setup-python@v7
        with:
          python-version: "3.10" # whichever your application needs
      - name: Start the application
        run: |
          pip install --requirement requirements.txt
          uvicorn app:app --port 8000 > server.log 2>&1 &
          curl --silent --show-error --fail --retry 30 --retry-delay 1 --retry-connrefused http://localhost:8000/health
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - uses: org/ciel-eval/host@v1
        with:
          dataset: evals/cases.yaml
          check: contains_word
          provider: http
          target: http://localhost:8000/chat
