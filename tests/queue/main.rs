//! What a worker decides, on the memory queue with time paused, and the stored format of jobs.
//! The rules that depend on a broker are in the testkit's queue suite.
#![cfg(feature = "memory")]

mod format;
mod outcomes;
mod suspects;
