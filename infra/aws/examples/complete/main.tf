# Two pipelines, a private RDS PostgreSQL database, and a topic for the alarms.

variable "bucket" {
  description = "The name of the landing bucket to create."
  type        = string
}

variable "package_dir" {
  description = "The folder of zips, if it is not this repository's `dist`."
  type        = string
  default     = null
}

variable "status_readers" {
  description = "ARNs of the roles and users that may call the status URL."
  type        = list(string)
  default     = []
}

resource "aws_sns_topic" "alarms" {
  name = "filedge-alarms"
}

module "filedge" {
  source = "../.."

  pipeline_files = ["${path.module}/clicks.yaml", "${path.module}/refunds.yaml"]
  package_dir    = var.package_dir
  audit_db_url   = local.database_url
  environment    = { BUCKET = var.bucket, DATABASE_URL = local.database_url }
  alarm_targets  = [aws_sns_topic.alarms.arn]
  status_readers = var.status_readers

  network = {
    subnet_ids         = aws_subnet.private[*].id
    security_group_ids = [aws_security_group.functions.id]
  }
}

output "functions" {
  value = module.filedge.functions
}

output "status_url" {
  value = module.filedge.status_url
}

output "alarm_topic" {
  value = aws_sns_topic.alarms.arn
}
