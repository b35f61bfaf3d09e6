# Each run differs from the first, which is accepted, by one mistake.

mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  pipeline_files = ["tests/pipelines/direct.yaml"]
  package_dir    = "tests/packages"
  audit_db_url   = "arn:aws:ssm:us-east-1:123456789012:parameter/audit"
  environment    = { REFUNDS_LANDING = "s3://landing/refunds/", DATABASE_URL = "arn:aws:ssm:us-east-1:123456789012:parameter/shop" }
}

run "accepted" {
  command = plan

  assert {
    condition     = length(aws_lambda_function.this) == 3 && !contains(keys(aws_sqs_queue_policy.work), "compact-on-prefix-close-events")
    error_message = "With nothing to compact, no bucket may send to the compactor."
  }
}

run "literal_audit_url" {
  command = plan
  variables {
    audit_db_url = "postgresql://loader:hunter2@db.example.com/audit"
  }
  expect_failures = [terraform_data.no_passwords]
}

run "password_among_options" {
  command = plan
  variables {
    audit_db_url = "arn:aws:ssm:us-east-1:123456789012:parameter/audit?password=hunter2"
  }
  expect_failures = [terraform_data.no_passwords]
}

run "password_in_environment" {
  command = plan
  variables {
    environment = { REFUNDS_LANDING = "s3://landing/refunds/", DATABASE_URL = "arn:aws:ssm:us-east-1:123456789012:parameter/shop", PGPASSWORD = "hunter2" }
  }
  expect_failures = [terraform_data.no_passwords]
}

run "password_in_pipeline_file" {
  command = plan
  variables {
    pipeline_files = ["tests/pipelines/password.yaml"]
  }
  expect_failures = [aws_s3_object.pipeline]
}

run "unset_variable" {
  command = plan
  variables {
    pipeline_files = ["tests/pipelines/compacted.yaml"]
    environment    = { STAGE = "test" }
  }
  expect_failures = [aws_s3_object.pipeline]
}

run "landing_outside_s3" {
  command = plan
  variables {
    environment = { REFUNDS_LANDING = "/var/refunds", DATABASE_URL = "arn:aws:ssm:us-east-1:123456789012:parameter/shop" }
  }
  expect_failures = [aws_s3_object.pipeline]
}

run "output_inside_landing" {
  command = plan
  variables {
    pipeline_files = ["tests/pipelines/deleting.yaml"]
    environment    = { CLICKS_OUTPUT = "s3://landing/clicks/merged", CLICKS_DELETE = "no", DATABASE_URL = "arn:aws:ssm:us-east-1:123456789012:parameter/shop" }
  }
  expect_failures = [aws_s3_object.pipeline]
}

run "packaged_for_another_architecture" {
  command = plan
  variables {
    architecture = "arm64"
  }
  expect_failures = [aws_lambda_function.this]
}
