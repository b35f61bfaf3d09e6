use std::io::{self, Cursor};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use filedge_base::Error;

use super::*;
use crate::Rows;

const CHUNK: usize = 64 << 10;

fn texts() -> Pipeline {
    pipeline("ndjson", "s:string")
}

struct Failing;

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(Error::unavailable("the store is down").into())
    }
}

/// A reader, and the count of bytes taken from it, plus one for each time that it reported its end.
fn counted(inner: impl Read + Send + 'static) -> (Input, Arc<AtomicUsize>) {
    struct Counted<R>(R, Arc<AtomicUsize>);
    impl<R: Read> Read for Counted<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer).inspect(|read| _ = self.1.fetch_add(1.max(*read), Ordering::Relaxed))
        }
    }
    let count = Arc::new(AtomicUsize::new(0));
    (Input::Reader(Box::new(Counted(inner, count.clone()))), count)
}

#[test]
fn reads_every_gzip_member_and_refuses_damage() {
    let joined = [gzip("{\"s\":1}\n{\"s\""), gzip(""), gzip(":2}\n")].concat();
    loads(&texts(), &joined, &["1: 1", "2: 2"]);
    loads(&texts(), gzip(""), &[]);
    refuses(&texts(), &joined[..joined.len() - 4], "line 3: the gzip data is damaged or cut short");
    refuses(&texts(), [&joined[..], b"{\"s\":3}\n"].concat(), "line 3: the gzip data is damaged");
    let mut flipped = joined.clone();
    flipped[joined.len() - 6] ^= 1;
    refuses(&texts(), flipped, "line 3: the gzip data is damaged");
}

#[test]
fn names_undecodable_bytes() {
    refuses(&texts(), b"{\"s\":1}\n{\"x\":\n\"caf\xe9\"}", "line 3: the byte 0xe9 is not valid in the encoding utf-8");
    refuses(&texts(), b"{\"s\":1}\n\xc3", "line 2: the byte 0xc3");
    refuses(&texts(), b"\xff\xfe{\0", "line 1: the file is UTF-16");
    refuses(&texts(), b"\x28\xb5\x2f\xfd\0", "line 1: the file is compressed with zstd");
    refuses(&texts(), gzip(gzip("{}")), "line 1: the file was gzipped twice");
}

#[test]
fn a_failed_download_or_write_is_not_the_files_fault() {
    let outage = DecodeError::Input(Error::unavailable("the store is down"));
    for data in [b"{\"s\":\"\xc3\xa9\"}".to_vec(), gzip("{\"s\":1}")] {
        for cut in 0..=data.len() {
            let reader = Cursor::new(data[..cut].to_vec()).chain(Failing);
            assert_eq!(decode(&texts(), Input::Reader(Box::new(reader))).unwrap_err(), outage, "cut at {cut}");
        }
    }
    assert!(matches!(write_lines(bytes("{}"), 100, &mut &mut [0_u8; 1][..]), Err(DecodeError::Input(_))));
}

#[test]
fn a_good_pass_reads_to_the_very_end() {
    let padded = format!("{{\"s\":1}}{}", "\n".repeat(3 * CHUNK));
    for data in [Vec::new(), gzip(&padded), padded.into_bytes()] {
        let (input, count) = counted(Cursor::new(data.clone()));
        decode(&texts(), input).unwrap();
        assert!(count.load(Ordering::Relaxed) > data.len());
    }
}

#[test]
fn a_record_may_be_cut_anywhere_by_the_end_of_a_chunk() {
    let json = "{\"s\":\"😀\\ud83d\\ude00\",\"x\":[true,null,-1.5e+3]}\r\n{\"s\":12}";
    let csv = "s,x\r\n\"😀\"\"\r\n\",1\r\n12,\r\n";
    for (format, data, first, last) in [("ndjson", json, (1, "😀😀"), 2), ("csv", csv, (2, "😀\"\r\n"), 4)] {
        for blank in CHUNK - data.len()..=CHUNK {
            let rows = decode(&pipeline(format, "s:string"), bytes("\n".repeat(blank) + data)).unwrap();
            assert_eq!(rows, [format!("{}: {}", blank + first.0, first.1), format!("{}: 12", blank + last)]);
        }
    }
}

#[test]
fn bounds_a_record_exactly_and_without_reading_on() {
    for (format, start, end, overhead) in [("ndjson", "\n{\"s\":\"", "\"}\n", 8), ("csv", "s\n\"", "\"\r\n", 2)] {
        for limit in [20, 5 * CHUNK] {
            let pipeline = Pipeline { max_record_bytes: limit, ..pipeline(format, "s:string") };
            let record = |size: usize| bytes(format!("{start}{}{end}", "x".repeat(size - overhead)));
            assert_eq!(decode(&pipeline, record(limit)).unwrap().len(), 1);

            let (endless, count) = counted(start.as_bytes().chain(io::repeat(b'x')));
            for input in [record(limit + 1), endless] {
                let message = decode(&pipeline, input).unwrap_err().to_string();
                assert!(message.starts_with(&format!("line 2: the record is longer than the limit of {limit} bytes")));
            }
            assert!(count.load(Ordering::Relaxed) <= limit + 2 * CHUNK);
        }
    }
}

#[test]
fn a_batch_ends_at_its_row_or_byte_limit() {
    let sizes = |pipeline: &Pipeline, data: String| -> Vec<usize> {
        Decoder::new(pipeline).open(bytes(data)).map(|batch| batch.unwrap().lines.len()).collect()
    };
    let pairs = Pipeline { batch_size: 2, ..texts() };
    assert_eq!(sizes(&pairs, "{\"s\":1}".repeat(5)), [2, 2, 1]);
    assert_eq!(sizes(&pairs, "{\"s\":1}".repeat(4)), [2, 2]);
    assert_eq!(sizes(&texts(), format!("{{\"s\":\"{}\"}}", "x".repeat(1 << 20)).repeat(5)), [4, 1]);
}

#[test]
fn rows_end_after_the_first_error() {
    fn movable(rows: Rows) -> impl Iterator<Item = bool> + Send + 'static {
        rows.map(|batch| batch.is_ok())
    }
    fn shared(decoder: &Decoder) -> &(impl Clone + Send + Sync) {
        decoder
    }
    let decoder = Decoder::new(&Pipeline { batch_size: 1, ..texts() });
    shared(&decoder);
    assert_eq!(movable(decoder.open(bytes("{\"s\":1} ? {\"s\":2}"))).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_tiny_files_batch_is_small() {
    let all = pipeline("ndjson", "s:string s:string i:integer i:integer i:float b:boolean d:date d:timestamp");
    let data = r#"{"s":"a name of some twenty bytes","i":1,"b":true,"d":"2026-05-24"}"#.repeat(5);
    let batch = Decoder::new(&all).open(bytes(data)).next().unwrap().unwrap();
    assert!(batch.records.get_array_memory_size() < 3000, "{}", batch.records.get_array_memory_size());
}
