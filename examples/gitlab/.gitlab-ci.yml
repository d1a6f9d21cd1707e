# Gates merge requests on the suite of ciel-eval.yaml. Add the model's key as a masked CI/CD variable, and turn on
# "Pipelines must succeed".
#
# The baseline is the artifact of the default branch's latest successful pipeline. That has two limits:
# - It describes the default branch's tip, not the commit that the merge request started from. A branch that is behind
#   is blamed for the cases fixed since, and is not blamed for breaking one that has since broken there too. Rebase, or
#   turn on merged results pipelines.
# - A pipeline counts only if all of it passed. While any job fails there, or waits to be started by hand, the baseline
#   is an older pipeline's. If there is none, nothing is compared and only the threshold applies.
#
# GitLab documents job tokens in the artifacts API for Premium and Ultimate. On Free, put a token with the read_api
# scope in a variable, and write private_token=$THAT_VARIABLE in place of job_token.
eval:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  before_script:
    - pip install "ciel-eval @ git+https://github.com/org/ciel-eval@v1"
  script:
    - |
      set -- run
      if [ "$CI_PIPELINE_SOURCE" = merge_request_event ]; then
        files="$CI_API_V4_URL/projects/$CI_PROJECT_ID/jobs/artifacts/$CI_DEFAULT_BRANCH/raw"
        status=$(curl --silent --show-error --location --retry 3 --output baseline.json --write-out '%{http_code}' \
          "$files/results.json?job=eval&job_token=$CI_JOB_TOKEN")
        case "$status" in
          200) set -- regression --baseline baseline.json ;;
          404) echo "Not compared: $CI_DEFAULT_BRANCH has no results yet." ;;
          *) echo "Cannot fetch the baseline: HTTP $status" >&2; exit 3 ;;
        esac
      fi
    - ciel-eval "$@" --out results.json --junit junit.xml --html report.html
  artifacts:
    when: always
    paths: [results.json, report.html]
    reports:
      junit: junit.xml
