//! Scores a message against a topic: the share of the topic's terms that the message uses, in any inflection.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

const LANGUAGES: [(&str, Algorithm); 18] = [
    ("ar", Algorithm::Arabic),
    ("da", Algorithm::Danish),
    ("de", Algorithm::German),
    ("el", Algorithm::Greek),
    ("en", Algorithm::English),
    ("es", Algorithm::Spanish),
    ("fi", Algorithm::Finnish),
    ("fr", Algorithm::French),
    ("hu", Algorithm::Hungarian),
    ("it", Algorithm::Italian),
    ("nl", Algorithm::Dutch),
    ("no", Algorithm::Norwegian),
    ("pt", Algorithm::Portuguese),
    ("ro", Algorithm::Romanian),
    ("ru", Algorithm::Russian),
    ("sv", Algorithm::Swedish),
    ("ta", Algorithm::Tamil),
    ("tr", Algorithm::Turkish),
];

#[derive(Debug)]
pub struct Terms {
    language: Algorithm,
    /// Sorted, each once.
    stems: Vec<String>,
}

impl Terms {
    /// Reads `'fever rash'`, or with a language other than English, `'de: Fieber Ausschlag'`.
    pub fn new(written: &str) -> Result<Self, String> {
        let (language, words) = match written.split_once(':') {
            None => (Algorithm::English, written),
            Some((code, words)) => {
                let known = LANGUAGES.iter().find(|(name, _)| *name == code.trim()).ok_or_else(|| {
                    format!("`{code}` is none of the languages {}", LANGUAGES.map(|(name, _)| name).join(", "))
                })?;
                (known.1, words)
            }
        };
        let mut stems = stems(language, words);
        stems.sort();
        stems.dedup();
        if stems.is_empty() { Err("the terms hold no word".into()) } else { Ok(Self { language, stems }) }
    }

    pub fn score(&self, message: &str) -> f64 {
        let mut found: Vec<usize> =
            stems(self.language, message).iter().filter_map(|stem| self.stems.binary_search(stem).ok()).collect();
        found.sort_unstable();
        found.dedup();
        found.len() as f64 / self.stems.len() as f64
    }
}

fn stems(language: Algorithm, text: &str) -> Vec<String> {
    let fold = |c: char| match c {
        '’' => '\'',
        'İ' => 'i',
        'I' if language == Algorithm::Turkish => 'ı',
        other => other,
    };
    let stemmer = Stemmer::create(language);
    let text = text.nfkc().map(fold).collect::<String>();
    text.unicode_words().map(|word| stemmer.stem(&word.to_lowercase()).into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score(terms: &str, message: &str) -> f64 {
        Terms::new(terms).unwrap().score(message)
    }

    #[test]
    fn an_inflected_match_ranks_above_unrelated_text() {
        let terms = "infection fever hospital outbreak";
        assert_eq!(score(terms, "HOSPITALS report infected patients with high fevers"), 0.75);
        assert_eq!(score(terms, "The hospital’s car park reopens"), 0.25);
        assert_eq!(score(terms, "Local team wins the cup"), 0.0);
        assert_eq!(score(terms, ""), 0.0);
    }

    #[test]
    fn whole_words_count_once() {
        assert_eq!(score("rash", "a crash, and trash"), 0.0);
        assert_eq!(score("rash rashes fever", "rash, rash, rash"), 0.5);
    }

    #[test]
    fn other_languages_and_scripts_are_stemmed() {
        assert_eq!(score("de: Krankenhaus Infektion", "KRANKENHÄUSER melden Infektionen"), 1.0);
        assert_eq!(score("ru: больница", "В больницах очередь"), 1.0);
        assert_eq!(score("café h5n1", "CAFE\u{301} ｈ５ｎ１"), 1.0);
        assert_eq!(score("tr: istanbul ışık", "İSTANBUL IŞIK"), 1.0);
        assert!(Terms::new("xx: word").unwrap_err().contains("languages"));
        assert!(Terms::new(" , ").is_err());
    }
}
