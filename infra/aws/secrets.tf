# Database settings must be references, so that no password reaches the state or a function's configuration.
# The checks read booleans and names, because a failed check prints the values that it reads.

locals {
  reference_pattern = "^arn:aws[a-z-]*:(secretsmanager:[a-z0-9-]+:\\d{12}:secret:|ssm:[a-z0-9-]+:\\d{12}:parameter/)[^?*]+(\\?.*)?$"
  password_pattern  = "(?i)://[^/@]*:[^@]*@|password\\s*="
  reference_rule    = "must be the ARN of a Secrets Manager secret or an SSM parameter, with no password among its options. Store the connection string there."

  # By pipeline file, and `audit`.
  database_urls = merge({ for file, settings in local.settings : file => settings.url }, { audit = var.audit_db_url })
  is_reference = { for key, url in local.database_urls :
    key => can(regex(local.reference_pattern, url)) && !can(regex(local.password_pattern, url))
  }
  variables_with_passwords = [for name, value in var.environment :
    name if can(regex(local.password_pattern, "${name}=${value}"))
  ]

  secret_arns = { for function in local.functions : function => distinct([
    for key, url in local.database_urls : split("?", url)[0] if key == "audit" || function == local.loader
  ]) }
}

resource "terraform_data" "no_passwords" {
  lifecycle {
    precondition {
      condition     = local.is_reference.audit
      error_message = "audit_db_url ${local.reference_rule}"
    }
    precondition {
      condition     = length(local.variables_with_passwords) == 0
      error_message = "`environment` holds a password in ${join(", ", local.variables_with_passwords)}. Store the connection string in a secret, and give its ARN."
    }
  }
}
