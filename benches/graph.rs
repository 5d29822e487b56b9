//! The paper's graph: five sources, fully connected layers of five nodes, and an alert on the sum of the last.

/// `source` gives the settings of each, by its number.
pub fn topology(layers: usize, source: impl Fn(usize) -> String, sink: &str) -> String {
    let mut text = "name = 'fan-in'\nphase = '1s'\n".to_string();
    for index in 0..5 {
        text += &format!("[sources.s{index}]\n{}\ngrace = '0s'\nfields = {{ value = 'number' }}\n", source(index));
    }
    text += "[nodes]\n";
    for (layer, node) in (0..layers).flat_map(|layer| (0..5).map(move |node| (layer, node))) {
        let input =
            |index: usize| layer.checked_sub(1).map_or(format!("s{index}.value"), |below| format!("n{below}_{index}"));
        let terms: Vec<_> =
            (0..5).map(|index| format!("{} * {}", (layer + node + index) % 5 + 1, input(index))).collect();
        text += &format!("n{layer}_{node} = 'abs(({}) / 16 - {node})'\n", terms.join(" + "));
    }
    let last: Vec<_> = (0..5).map(|node| format!("n{}_{node}", layers - 1)).collect();
    text += &format!("score = '{}'\n", last.join(" + "));
    text + &format!("[sinks.alerts]\ntopic = '{sink}'\nalert = 'score > 200'\nfields = ['score']\n")
}
