use super::*;

pub(super) fn accounts() -> Pipeline {
    let text = "format: fixed_width\ndest_table: t\nconnector: {type: postgres}\ncolumns:
- {source: name, dest: name, type: string, start: 5, width: 5, required: false}
- {source: id, dest: id, type: integer, start: 1, width: 3}
- {source: id, dest: code, type: string, start: 1, width: 3}";
    Pipeline::parse(text, "test", &|_| None).unwrap()
}

#[test]
fn counts_characters_and_trims_values() {
    let data = "\u{feff}007xAnn  rest\r\n   \r\n  8é Zoë😀\r9        ";
    loads(&accounts(), data, &["1: Ann|7|007", "3: Zoë😀|8|8", "4: NULL|9|9"]);
}

#[test]
fn refuses_a_short_line_and_records_with_no_line_ending() {
    refuses(&accounts(), "001 Ann  \n002 Bo\n", "line 2, column 'name': the line has 6 characters");
    refuses(&accounts(), "001 Ann  002 Bo   ", "line 1: the file has no line ending, and seems to hold 2 records");
}
