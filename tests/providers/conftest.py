import os

import pytest


@pytest.fixture(autouse=True)
def no_aws_account(monkeypatch, tmp_path):
    """botocore reads this process's variables and files, and would end by asking the EC2 metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
