# status-query's URL, which takes only signed requests. A caller needs both permissions.

resource "aws_lambda_function_url" "status" {
  function_name      = aws_lambda_function.this[local.status].function_name
  authorization_type = "AWS_IAM"
}

resource "aws_lambda_permission" "status_url" {
  count = length(var.status_readers)

  function_name          = aws_lambda_function_url.status.function_name
  principal              = var.status_readers[count.index]
  action                 = "lambda:InvokeFunctionUrl"
  function_url_auth_type = "AWS_IAM"
}

resource "aws_lambda_permission" "status_function" {
  count = length(var.status_readers)

  function_name            = aws_lambda_function_url.status.function_name
  principal                = var.status_readers[count.index]
  action                   = "lambda:InvokeFunction"
  invoked_via_function_url = true
}
