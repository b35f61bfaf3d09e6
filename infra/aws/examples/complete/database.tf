# RDS makes the password, keeps it in Secrets Manager and rotates it. Terraform sees only the secret's ARN.

locals {
  # The secret holds just the user and the password, so the options say where the database is.
  database_url = format(
    "%s?host=%s&port=%d&dbname=%s&sslmode=require",
    aws_db_instance.this.master_user_secret[0].secret_arn,
    aws_db_instance.this.address,
    aws_db_instance.this.port,
    aws_db_instance.this.db_name,
  )
}

resource "aws_db_subnet_group" "this" {
  name       = "filedge"
  subnet_ids = aws_subnet.private[*].id
}

resource "aws_db_instance" "this" {
  identifier     = "filedge"
  engine         = "postgres"
  engine_version = "17"
  instance_class = "db.t4g.small"

  db_name                     = "warehouse"
  username                    = "filedge"
  manage_master_user_password = true

  allocated_storage         = 20
  max_allocated_storage     = 200
  storage_type              = "gp3"
  storage_encrypted         = true
  backup_retention_period   = 7
  final_snapshot_identifier = "filedge-final"

  db_subnet_group_name   = aws_db_subnet_group.this.name
  vpc_security_group_ids = [aws_security_group.services.id]
}
