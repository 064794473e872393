//! The binary at a terminal, with the test as its user.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use nix::pty::openpty;
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::common::BINARY;
use crate::lab::{Lab, wait_until};

pub struct Terminal {
    pub program: Child,
    keyboard: File,
    screen: Arc<Mutex<String>>,
    /// How much of the screen earlier questions took.
    answered: usize,
}

impl Terminal {
    pub fn start(lab: &Lab, line: &str) -> Self {
        let pty = openpty(None, None).unwrap();
        let side = || pty.slave.try_clone().unwrap();
        let mut command = lab.within("controller", "setsid");
        command.args(["--ctty", BINARY]).args(shlex::split(line).unwrap());
        let program = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let (keyboard, screen) = (File::from(pty.master), Arc::new(Mutex::new(String::new())));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
        });
        Self { program, keyboard, screen, answered: 0 }
    }

    pub fn screen(&self) -> String {
        self.screen.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn answer(&mut self, question: &str, answer: &str) {
        let is_secret = !question.contains("yes/no");
        wait_until(|| {
            assert_eq!(self.program.try_wait().unwrap(), None, "no `{question}` in\n{}", self.screen());
            let echoes = tcgetattr(&self.keyboard).unwrap().local_flags.contains(LocalFlags::ECHO);
            self.screen()[self.answered..].contains(question) && echoes != is_secret
        });
        self.answered = self.screen().len();
        writeln!(self.keyboard, "{answer}").unwrap();
    }

    /// Waits for the program to end with `status`, without another answer.
    #[track_caller]
    pub fn finish(mut self, status: i32) -> String {
        wait_until(|| self.program.try_wait().unwrap().is_some() && Arc::strong_count(&self.screen) == 1);
        assert_eq!(self.program.wait().unwrap().code(), Some(status), "{}", self.screen());
        self.screen()
    }
}
