# The hourly sweep goes through the queues, so that the concurrency cap and the dead-letter queues cover it too.

locals {
  closing_minutes = [for settings in local.settings : try((ceil(settings.after_minutes) + 1) % 60, 1)]
  sweep_minutes   = length(var.sweep_minutes) > 0 ? var.sweep_minutes : toset(local.closing_minutes)
}

resource "aws_cloudwatch_event_rule" "sweep" {
  name                = "${var.name}-sweep"
  description         = "Closes partitions by time, and finds the files whose events were lost"
  schedule_expression = "cron(${join(",", local.sweep_minutes)} * * * ? *)"
}

resource "aws_cloudwatch_event_target" "sweep" {
  for_each = local.workers

  rule = aws_cloudwatch_event_rule.sweep.name
  arn  = aws_sqs_queue.work["${each.key}-tasks"].arn
}
