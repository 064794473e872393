//! Turns what pcm-iio, perf, the workloads, ethtool and the kernel print into figures.
//!
//! Nothing here runs a tool. Captures are streamed: memory does not grow with their length.

pub mod apps;
pub mod capture;
pub mod cpu;
pub mod datagrams;
mod error;
pub mod ethtool;
mod exponent;
pub mod host_counts;
pub mod iperf;
pub mod kernel_traits;
pub mod lab_kernel;
mod lines;
pub mod monitor;
pub mod net_dev;
pub mod pcm;
pub mod perf;
pub mod processes;
pub mod profile;
mod rates;
pub mod sockets;
pub mod tracepoints;
pub mod vtd_trace;

pub use error::CaptureError;
pub use lines::{EVERY_LINE, LineWindow};
pub use rates::{IommuMetrics, IommuRates, MSource};
