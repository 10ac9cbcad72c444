//! What the reading flags and odd inputs do to a whole job.

use crate::{Outcome, Sandbox, column, photo, tiny_classifier, tiny_llm};

fn generate(sandbox: &Sandbox, input: &str, flags: &[&str]) -> Outcome {
    let prompt = "Paid {amount:.2f} to {who} on {day:%B %-d}";
    sandbox.forebay(&[&["generate", input, "-m", tiny_llm(), "--prompt", prompt, "--max-tokens", "3"], flags].concat())
}

const CLEAN: &str = "who,amount,day\nZoë,1234.5,2024-02-01\nBo,,2024-04-03\n";

#[test]
fn a_spreadsheet_export_gives_the_clean_files_result() {
    let sandbox = Sandbox::new();
    sandbox.write("clean.csv", CLEAN);
    let export = "\u{feff}Payments;;\r\n;;\r\nwho;amount;day\r\nZoë;1.234,5;1 Feb 2024\r\n\r\nBo;#N/A;3 Apr 2024\r\n";
    sandbox.write("export.csv", export);
    let exported = generate(&sandbox, "export.csv", &[]).exits(0).says("export.csv: the table starts at line 3");
    assert_eq!(exported.stdout, generate(&sandbox, "clean.csv", &[]).exits(0).stdout);
}

#[test]
fn flags_settle_what_cannot_be_guessed() {
    let sandbox = Sandbox::new();
    sandbox.write("clean.csv", CLEAN);
    let clean = generate(&sandbox, "clean.csv", &[]).exits(0).stdout;
    let cases: [(&[u8], &str, &[&str]); 7] = [
        (b"who,amount,day\nZo\xeb,1234.5,2024-02-01\nBo,,2024-04-03\n", "--encoding", &["--encoding", "cp1252"]),
        ("who,amount,day\nZoë,1234.5,01/02/2024\nBo,,03/04/2024\n".as_bytes(), "--day-first", &["--day-first"]),
        ("who,amount,day\nZoë,1234.5,02/01/2024\nBo,,04/03/2024\n".as_bytes(), "--month-first", &["--month-first"]),
        ("who,amount,day\nZoë,1234.5,1/2/24\nBo,,3/4/24\n".as_bytes(), "--date-format", &["--date-format", "%d/%m/%y"]),
        (
            "who,amount,day\nZoë,1234.5,2024-02-01\nBo,?,2024-04-03\n".as_bytes(),
            "--null-values",
            &["--null-values", "?"],
        ),
        ("who,amount,day\nZoë,\"1234,5\",2024-02-01\nBo,,2024-04-03\n".as_bytes(), "--decimal", &["--decimal", ","]),
        ("Zoë,1234.5,2024-02-01\nBo,,2024-04-03\n".as_bytes(), "--names", &["--names", "who,amount,day"]),
    ];
    for (content, advice, flags) in cases {
        sandbox.write("odd.csv", content);
        generate(&sandbox, "odd.csv", &[]).exits(1).says("odd.csv, line ").says(advice);
        assert_eq!(generate(&sandbox, "odd.csv", flags).exits(0).stdout, clean, "{advice}");
    }

    sandbox.write("export", format!("a~b~c\n{}", CLEAN.replace(',', "~")));
    let flags = ["--format", "csv", "--delimiter", "~", "--skip-rows", "1", "--column-types", "amount=float"];
    assert_eq!(generate(&sandbox, "export", &flags).exits(0).stdout, clean);
}

#[test]
fn a_bad_last_line_stops_the_job_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", format!("{CLEAN}Smith, John,5,2024-05-06\n"));
    generate(&sandbox, "t.csv", &["-o", "out.csv"]).exits(1).says("t.csv, line 4: this row has 4 cells");
    assert_eq!(sandbox.list(""), ["t.csv"]);
}

#[test]
fn a_cluttered_folder_gives_its_photos_and_counts_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.write("set [1]/pug/é #1 50%.JPG", photo(1));
    sandbox.write("set [1]/pug/phone.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic");
    for clutter in [".DS_Store", "pug/._a.jpg", ".ipynb_checkpoints/a.jpg", "notes.txt"] {
        sandbox.write(&format!("set [1]/{clutter}"), "x");
    }
    let labels =
        sandbox.forebay(&["classify", "set [1]", "-m", tiny_classifier()]).exits(3).says("Skipped 4 files").stdout;
    assert_eq!(column(&labels, "path"), ["set [1]/pug/phone.heic", "set [1]/pug/é #1 50%.JPG"]);
    assert_eq!(column(&labels, "class"), ["pug", "pug"]);
    assert_eq!(column(&labels, "error").iter().map(String::is_empty).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_photo_in_the_working_folder_has_that_folder_as_its_class() {
    let sandbox = Sandbox::new();
    sandbox.write("pug/a.jpg", photo(1));
    for (input, path) in [(".", "./a.jpg"), ("*.jpg", "a.jpg"), ("a.jpg", "a.jpg")] {
        let mut command = sandbox.command(&["classify", input, "-m", tiny_classifier()]);
        let labels = Outcome::from(command.current_dir(sandbox.path("pug")).output().unwrap()).exits(0).stdout;
        assert_eq!([column(&labels, "path"), column(&labels, "class")], [[path], ["pug"]]);
    }
}
