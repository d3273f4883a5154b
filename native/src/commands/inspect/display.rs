//! The report as people read it.

use tokenrail_engine::{ChatReport, Inspection};
use tokenrail_models::inspect::{Memory, Outline, Report, State, TensorReport};

/// Of problems, and of warnings. `--json` has them all.
const MOST_LISTED: usize = 12;

pub(super) fn describe(Inspection { chat, report, .. }: &Inspection, tensors: bool) -> String {
    let problems = report.problems.iter();
    let problems = problems.map(|error| format!("{}: {error}", error.code().as_str()));
    let sections = [
        ("model", files(report)),
        ("architecture", architecture(&report.architecture)),
        ("tensors", types(report)),
        ("memory", report.memory.iter().flat_map(memory).collect()),
        ("tool calls", chat.iter().flat_map(tool_calls).collect()),
        ("reasoning", chat.iter().flat_map(reasoning).collect()),
        ("weights", health(report)),
        ("warnings", shortened(report.warnings.clone())),
        ("problems", shortened(problems.collect())),
    ];
    let mut lines = Vec::new();
    if tensors && !report.tensors.is_empty() {
        let heading = ["tensor", "type", "shape", "size", "largest", "health"].map(str::to_owned);
        let rows = report.tensors.iter().map(tensor);
        lines = table([heading].into_iter().chain(rows).collect());
        lines.push(String::new());
    }
    for (label, section) in sections {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        lines.extend((labels.zip(section)).map(|(label, line)| format!("{label:14}{line}")));
    }
    // A name in a file must not be able to forge a line of the report.
    let ended = |line: &String| output_line(line) + "\n";
    lines.iter().map(ended).collect()
}

fn output_line(line: &str) -> String {
    crate::output::inert(&line.replace('\n', "\\n")).into_owned()
}

fn files(report: &Report) -> Vec<String> {
    let files = report.files.iter().map(|file| {
        let verified = match file.verified {
            true => ", matches the hub's SHA-256",
            false => "",
        };
        format!("{}, {}{verified}", file.name, size(file.bytes))
    });
    let source = format!("{} ({})", report.source, report.format);
    [source].into_iter().chain(files).collect()
}

fn architecture(outline: &Outline) -> Vec<String> {
    let stated = |numbers: &[(&str, Option<usize>)]| {
        let part = |(label, number): &(_, Option<_>)| Some(format!("{label} {}", (*number)?));
        let parts: Vec<_> = numbers.iter().filter_map(part).collect();
        parts.join(", ")
    };
    let mut lines = vec![
        outline.name.clone().unwrap_or_default(),
        stated(&[
            ("layers", outline.layers),
            ("width", outline.width),
            ("feed-forward", outline.feed_forward),
        ]),
        stated(&[
            ("heads", outline.heads),
            ("key-value heads", outline.key_value_heads),
            ("head size", outline.head_size),
        ]),
        stated(&[
            ("vocabulary", outline.vocabulary),
            ("context", outline.context),
        ]),
    ];
    lines.retain(|line| !line.is_empty());
    lines
}

fn types(report: &Report) -> Vec<String> {
    if report.tensors.is_empty() {
        return Vec::new();
    }
    let rows = report.types.iter().map(|total| {
        [
            total.kind.clone(),
            format!("× {}", total.tensors),
            total.bytes.map(size).unwrap_or_default(),
            (if total.supported { "" } else { "unsupported" }).to_owned(),
        ]
    });
    let parameters = scaled(report.parameters, ["", " thousand", " million", " billion"]);
    let all = format!("{}, with {parameters} parameters", report.tensors.len());
    [vec![all], table(rows.collect())].concat()
}

fn memory(memory: &Memory) -> [String; 2] {
    let parts = [
        memory.weight_bytes,
        memory.cache_bytes,
        memory.activation_bytes,
    ];
    let [weights, cache, activations] = parts.map(size);
    let (total, context) = (size(memory.total_bytes), memory.context);
    [
        format!("{total} for a context of {context} tokens"),
        format!("weights {weights}, key-value cache {cache}, activations {activations}"),
    ]
}

fn tool_calls(chat: &ChatReport) -> [String; 2] {
    let describer = match chat.tools_in_template {
        true => "the chat template",
        false => "an added system message",
    };
    let syntax = format!("{} syntax, described by {describer}", chat.tool_syntax);
    [syntax, chat.tool_call_example.clone()]
}

fn reasoning(chat: &ChatReport) -> Option<String> {
    let [open, close] = chat.reasoning_tags?;
    Some(format!("between {open} and {close}"))
}

fn health(report: &Report) -> Vec<String> {
    let counts = [State::Sound, State::Damaged, State::Unchecked].map(|state| {
        let tensors = report.tensors.iter();
        let count = tensors.filter(|tensor| tensor.health == state).count();
        (count > 0).then(|| format!("{count} {}", name_of(state)))
    });
    let counts: Vec<_> = counts.into_iter().flatten().collect();
    let mut lines = vec![name_of(report.health).to_owned()];
    if counts.len() > 1 {
        lines.push(format!("tensors: {}", counts.join(", ")));
    }
    let read = report.tensors.iter();
    let read = read.filter_map(|tensor| Some((tensor.largest?, &tensor.name)));
    if let Some((largest, name)) = read.max_by(|a, b| a.0.total_cmp(&b.0)) {
        let largest = magnitude(largest);
        lines.push(format!("largest finite magnitude {largest}, in `{name}`"));
    }
    lines
}

fn tensor(tensor: &TensorReport) -> [String; 6] {
    let shape: Vec<_> = tensor.shape.iter().map(u64::to_string).collect();
    [
        tensor.name.clone(),
        tensor.kind.clone(),
        shape.join(" × "),
        tensor.bytes.map(size).unwrap_or_default(),
        tensor.largest.map(magnitude).unwrap_or_default(),
        match tensor.damaged_values {
            Some(count @ 1..) => format!("damaged values: {count}"),
            _ => name_of(tensor.health).to_owned(),
        },
    ]
}

fn name_of(state: State) -> &'static str {
    match state {
        State::Sound => "sound",
        State::Unchecked => "unchecked",
        State::Damaged => "damaged",
    }
}

fn shortened(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MOST_LISTED {
        let more = lines.split_off(MOST_LISTED).len();
        lines.push(format!("and {more} more, which --json lists"));
    }
    lines
}

fn table<const N: usize>(rows: Vec<[String; N]>) -> Vec<String> {
    /// One long name should not widen every row.
    const WIDEST: usize = 64;
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0).min(WIDEST)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let line: String = cells.map(|(cell, n)| format!("{cell:n$}  ")).collect();
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn magnitude(value: f32) -> String {
    match value {
        0.0 | 0.01..1e5 => format!("{value:.3}"),
        _ => format!("{value:.2e}"),
    }
}

fn size(bytes: u64) -> String {
    scaled(bytes, [" B", " kB", " MB", " GB"])
}

/// A number in the largest of `units`, each a thousand times the last, that it has one of.
fn scaled(number: u64, units: [&str; 4]) -> String {
    match (number.max(1).ilog10() / 3).min(3) {
        0 => format!("{number}{}", units[0]),
        power => {
            let count = number as f64 / 1000f64.powi(power as i32);
            format!("{count:.1}{}", units[power as usize])
        }
    }
}
