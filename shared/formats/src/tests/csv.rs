use super::*;

fn people() -> Pipeline {
    pipeline("csv", "zip:string! name:string")
}

#[test]
fn keeps_text_as_written() {
    let data =
        "\u{feff}name,x,\"zip\"\r\n Ann ,,00501\r\n\r\n\"Lee, \"\"Jr\"\"\r\nII\",,NA\r\n\"\",,\\N\r5\"\" nail,,7";
    loads(&people(), data, &["2: 00501| Ann ", "4: NA|Lee, \"Jr\"\r\nII", "6: \\N|NULL", "7: 7|5\"\" nail"]);
}

#[test]
fn converts_cells_by_the_same_rules_as_json() {
    let all = pipeline("csv", "i:integer f:float b:boolean d:date t:timestamp");
    let data = "i,f,b,d,t\n 2.0 ,1e3,YES,20260524,2025-03-29 23:30:00+00\n,,,,\n";
    loads(&all, gzip(data), &["2: 2|1000|true|2026-05-24|2025-03-29 23:30:00", "3: NULL|NULL|NULL|NULL|NULL"]);
    refuses(&all, "i\n1\n3.7", "line 3, column 'i': '3.7' is not an integer");
    refuses(&people(), "zip\na\0b", r"line 2, column 'zip': 'a\u{0}b' holds a NUL");
}

#[test]
fn a_file_with_no_rows_is_a_success() {
    for data in ["", "\r\n", "zip,name", "zip,name\n\n"] {
        loads(&people(), data, &[]);
    }
}

#[test]
fn a_ragged_row_loses_no_value() {
    refuses(&people(), "zip,name\n00501, Ann \n10001,Lee, Jr\n", "line 3: the row has 3 cells and the header has 2");
    refuses(&people(), "zip,name,note\n1,Ann,\n2,Lee, Jr,\n", "line 3: the row has 4 cells and the header has 3");
    refuses(&people(), "zip,name,note\n2,Lee, Jr,\n1,Ann,\n", "line 3: the row has 3 cells and earlier rows have more");
    loads(&people(), "zip,name\n1,Ann,\n2,Lee,\n", &["2: 1|Ann", "3: 2|Lee"]);
    loads(&people(), "zip,name\n1\n", &["2: 1|NULL"]);
    refuses(&people(), "name,zip\nAnn\n", "line 2, column 'zip': the required value is missing (the row has 'name')");
}

#[test]
fn a_stray_quote_never_swallows_rows() {
    refuses(&people(), "zip,name\n1,\"a\n2,b\n3,c\n", "line 2: a quote opens a cell and is never closed");
    refuses(&people(), "zip,name\n1,\"a\n2,\"b\"\n", "line 2: a quoted cell is followed by text on line 3");
}

#[test]
fn refuses_a_header_that_does_not_fit() {
    let message = "line 1: no declared column ('zip', 'name') appears in the file, which has 'zip;name'";
    refuses(&people(), "zip;name\n1;a\n", message);
    refuses(&people(), "zip,name,zip\n1,a,2\n", "line 1, column 'zip': the header has this name twice");
    loads(&people(), "x,zip,x\n1,2,3\n", &["2: 2|NULL"]);
}
