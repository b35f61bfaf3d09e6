# Reads the pipeline files, refuses what cannot be deployed, and uploads them for FILEDGE_CONFIG.

locals {
  paths     = { for path in var.pipeline_files : basename(path) => path }
  documents = { for file, path in local.paths : file => yamldecode(file(path)) }

  # The settings that decide what is deployed, as they are written. An absent one is empty.
  written = { for file, document in local.documents : file => {
    landing       = try(coalesce(document.source.landing), "")
    output        = try(coalesce(document.source.compact.output), "")
    delete_source = try(coalesce(document.source.compact.delete_source, ""), "")
    after_minutes = try(coalesce(document.source.close.after_minutes, ""), "")
    quarantine    = try(coalesce(document.quarantine.dir), "")
    url           = try(coalesce(document.connector.url), "$${DATABASE_URL}")
  } }

  # The variables that each file names, in its connector and elsewhere. A doubled dollar sign names none.
  named = { for file, document in local.documents : file => {
    for part, value in {
      connector = [try(document.connector, null), local.written[file].url]
      elsewhere = [for key, value in document : value if key != "connector"]
    } : part => [for found in regexall("(\\$?)\\$\\{(\\w+)\\}", jsonencode(value)) : found[1] if found[0] == ""]
  } }
  unset_variables = { for file, named in local.named : file => setsubtract(flatten(values(named)), keys(var.environment)) }
  connector_variables = setsubtract(
    flatten(["DATABASE_URL", values(local.named)[*].connector]),
    flatten(values(local.named)[*].elsewhere),
  )

  # Pipeline files and Terraform templates write variables alike.
  settings = { for file, written in local.written : file => { for key, text in written :
    key => templatestring(text, merge({ for name in local.unset_variables[file] : name => "" }, var.environment))
  } }

  # A prefix is empty or ends in a slash. IAM would read `*`, `?` and `$` as patterns.
  location_pattern = "^s3://(?P<bucket>[a-z0-9.-]+)/(?P<prefix>[^*?$]*)$"
  locations = { for file, settings in local.settings : file => { for key in ["landing", "output", "quarantine"] :
    key => try(regex(local.location_pattern, "${replace(settings[key], "//+$/", "")}/"), null)
  } }

  # `output` is null where nothing is compacted.
  pipelines = [for file, at in local.locations : merge(at, {
    deletes = contains(["true", "yes", "on"], lower(local.settings[file].delete_source))
  }) if at.landing != null]
  compacted = [for pipeline in local.pipelines : pipeline if pipeline.output != null]
  # Where bad rows go.
  quarantines = [for pipeline in local.pipelines : pipeline.quarantine if pipeline.quarantine != null]

  # The prefixes whose new objects are each function's work.
  inputs = {
    (local.compactor) = distinct(local.compacted[*].landing)
    (local.loader)    = distinct([for pipeline in local.pipelines : coalesce(pipeline.output, pipeline.landing)])
  }
}

resource "aws_s3_bucket" "pipelines" {
  bucket_prefix = "${var.name}-pipelines-"
  force_destroy = true
}

resource "aws_s3_object" "pipeline" {
  for_each = local.paths

  bucket      = aws_s3_bucket.pipelines.bucket
  key         = each.key
  source      = each.value
  source_hash = filesha256(each.value)

  lifecycle {
    precondition {
      condition     = length(local.unset_variables[each.key]) == 0
      error_message = "${each.value} needs ${join(", ", local.unset_variables[each.key])}; add it to `environment`."
    }
    precondition {
      condition = local.locations[each.key].landing != null && (
        local.locations[each.key].output != null || local.settings[each.key].output == ""
      )
      error_message = "${each.value}: source.landing, and source.compact.output if set, must look like s3://bucket/prefix/, with no *, ? or $."
    }
    precondition {
      condition = local.locations[each.key].output == null || !anytrue([for pipeline in local.pipelines : try(
        pipeline.landing.bucket == local.locations[each.key].output.bucket && (
          startswith(pipeline.landing.prefix, local.locations[each.key].output.prefix) ||
          startswith(local.locations[each.key].output.prefix, pipeline.landing.prefix)
      ), false)])
      error_message = "${each.value}: source.compact.output overlaps a landing prefix, so batches would be taken for new files; move it beside that prefix."
    }
    precondition {
      condition     = local.locations[each.key].quarantine != null || local.settings[each.key].quarantine == ""
      error_message = "${each.value}: quarantine.dir must look like s3://bucket/prefix/, since a function's own disk is not kept."
    }
    precondition {
      condition     = local.is_reference[each.key]
      error_message = "${each.value}: connector.url, or else DATABASE_URL, ${local.reference_rule}"
    }
  }
}
