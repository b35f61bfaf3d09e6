# A new bucket, and a PostgreSQL database that you already have and that Lambda can reach without a VPC.

variable "bucket" {
  description = "The name of the landing bucket to create."
  type        = string
}

variable "database_secret" {
  description = "The ARN of a secret that holds the database's connection string."
  type        = string
}

module "filedge" {
  source = "../.."

  pipeline_files = ["${path.module}/orders.yaml"]
  audit_db_url   = var.database_secret
  environment    = { BUCKET = var.bucket, DATABASE_URL = var.database_secret }
}

output "functions" {
  value = module.filedge.functions
}
