use std::path::PathBuf;

use filedge_base::{Error, excerpt, printable};
use filedge_formats::Inspection;
use filedge_store::Stores;

use crate::exit::Exit;
use crate::output;
use crate::sample::SampleArgs;

const EXAMPLES: &str = "\
Examples:
  filedge inspect orders.csv > pipeline.yaml
  filedge inspect s3://acme-landing/budget.xlsx --sheet Costs --output pipeline.yaml";

/// Print a pipeline file that loads a sample file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    #[command(flatten)]
    sample: SampleArgs,
    /// How many rows the types are inferred from
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    sample_rows: u64,
    /// Write the pipeline file here, in place of stdout
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Inspect {
    pub async fn execute(self, stores: Stores) -> Result<(), Exit> {
        let inspection = self.sample.with(stores, |sample| sample.inspect(self.sample_rows)).await?;
        match self.output {
            Some(path) => std::fs::write(&path, &inspection.pipeline)
                .map_err(|error| Error::config(format!("cannot write {}: {error}", path.display())))?,
            None => output::text(&inspection.pipeline)?,
        }
        summary(&inspection).iter().for_each(|line| output::to_stderr(&printable(line)));
        match inspection.obstacle {
            Some(error) => Err(error.about("this pipeline does not load the sample yet").into()),
            None => Ok(()),
        }
    }
}

fn summary(inspection: &Inspection) -> Vec<String> {
    let (columns, doubts) = (inspection.columns as u64, inspection.doubts.len() as u64);
    let mut lines = vec![output::counts([
        ("Rows read", inspection.rows_read),
        ("Columns", columns),
        ("High confidence", columns.saturating_sub(doubts)),
        ("Low confidence", doubts),
    ])];
    lines.extend(inspection.doubts.iter().map(|(source, doubt)| format!("  {}: {doubt}", excerpt(source))));
    if !inspection.is_whole_file {
        lines.push("The file has more rows; raise --sample-rows, or check them with filedge validate.".to_owned());
    }
    lines
}
