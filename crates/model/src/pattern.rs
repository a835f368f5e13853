//! The names of output files, like `logs/%x-%A_%3a.out`.

use crate::{ArrayTask, JobId, ParseError};

/// What a pattern can name.
#[derive(Debug, Clone, Copy)]
pub struct OutputNames<'a> {
    pub job: JobId,
    pub task: Option<ArrayTask>,
    pub name: &'a str,
    pub user: &'a str,
    pub node: &'a str,
}

impl OutputNames<'_> {
    pub fn check(pattern: &str) -> Result<(), ParseError> {
        OutputNames { job: JobId(0), task: None, name: "", user: "", node: "" }.expand(pattern).map(drop)
    }

    /// What is filled in is never read as a pattern itself. A job outside an array is task 0 of its own.
    pub fn expand(&self, pattern: &str) -> Result<String, ParseError> {
        let cure = "use %j (job), %A (array), %a (index), %x (name), %u (user), %N (node) or %%; %4a pads with zeros";
        let task = self.task.unwrap_or(ArrayTask { array: self.job, index: 0 });
        let (mut path, mut rest) = (String::new(), pattern.chars().peekable());
        while let Some(next) = rest.next() {
            if next != '%' {
                path.push(next);
                continue;
            }
            rest.next_if_eq(&'0');
            let width = rest.next_if(char::is_ascii_digit).and_then(|digit| digit.to_digit(10)).unwrap_or(0) as usize;
            path += &match rest.next() {
                Some('j') => format!("{:0width$}", self.job.0),
                Some('A') => format!("{:0width$}", task.array.0),
                Some('a') => format!("{:0width$}", task.index),
                Some('x') => self.name.replace('/', "_"),
                Some('u') => self.user.into(),
                Some('N') => self.node.into(),
                Some('%') => "%".into(),
                _ => return Err(ParseError::new(pattern, "a file's name", cure)),
            };
        }
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_filled_in_once_and_stays_in_its_folder() {
        let task = Some(ArrayTask { array: JobId(4), index: 7 });
        let names = OutputNames { job: JobId(12), task, name: "../50%j", user: "ann", node: "n1" };
        assert_eq!(names.expand("%u/%x-%A_%3a-%j@%N%%j").unwrap(), "ann/.._50%j-4_007-12@n1%j");
        assert!(["%", "%s", "%12j"].iter().all(|pattern| OutputNames::check(pattern).is_err()));
    }
}
