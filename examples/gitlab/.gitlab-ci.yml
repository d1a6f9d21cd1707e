# Gates merge requests on the suite of ciel-eval.yaml. Add the model's key as a masked CI/CD variable that is not
# protected, and turn on "Pipelines must succeed".
#
# The baseline is the commit that the merge request started from, evaluated in the same job. It needs no token and no
# artifact. The cache keeps its answers, so later pushes do not pay for them again.
eval:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: 0
    XDG_CACHE_HOME: $CI_PROJECT_DIR/.cache
  cache:
    key: ciel-eval-$CI_MERGE_REQUEST_IID
    paths: [.cache/ciel-eval]
    when: always
  before_script:
    - pip install "ciel-eval @ git+https://github.com/org/ciel-eval@v1"
  script:
    # The first variable is set only where the pipeline tests the merged result.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - ciel-eval regression --baseline "git:$base" --out results.json --junit junit.xml --html report.html
  artifacts:
    when: always
    paths: [results.json, report.html]
    reports:
      junit: junit.xml
