mock_provider "aws" {
  source = "./tests/mocks"
}

# The secret's ARN is unknown until the database exists, and the plan must not need it.
run "complete" {
  module {
    source = "./examples/complete"
  }

  variables {
    bucket      = "landing"
    package_dir = "tests/packages"
  }

  assert {
    condition     = local.database_url == "arn:aws:secretsmanager:us-east-1:123456789012:secret:rds!db-AbCdEf?host=db.example.com&port=5432&dbname=warehouse&sslmode=require"
    error_message = "The functions get a reference to the secret that RDS manages."
  }
  assert {
    condition     = output.functions["run-per-partition"] == "filedge-run-per-partition"
    error_message = "The functions are deployed."
  }
}
