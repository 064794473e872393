//! nginx, serving one page to wrk.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::{Direction, Metrics, Role, column};

use super::{Load, RequestShape, Side, Workload, WorkloadContext, WorkloadPlan, stdout};
use crate::factor::FLOWS;
use crate::factor::traffic::FILE_BYTES;
use crate::host::JobOutput;

/// Real bytes, since a file with holes would be sent from one page of zeros.
const MAKE_PAGE: &str = r#"chmod a+x . && head -c "$0" /dev/zero >page && chmod a+r page && exec "$@""#;
/// At most, for the headers of nginx's response.
const HEADER_BYTES: u32 = 300;

pub struct Nginx;

/// The page goes from the server to the client.
fn server_role(load: &Load) -> Role {
    if load.direction == Direction::Rx { Role::Generator } else { Role::Dut }
}

impl Workload for Nginx {
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 32), (FILE_BYTES, 1 << 20)]
    }

    fn takes(&self, _: &Load, factor: &str) -> bool {
        factor == column::DIRECTION
    }

    fn direction(&self, _: &Load) -> Direction {
        Direction::Tx
    }

    fn tools(&self, load: &Load, role: Role) -> Vec<&'static str> {
        vec![if role == server_role(load) { "nginx" } else { "wrk" }]
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, port, .. } = context;
        if load.direction == Direction::Both {
            return Err("direction=both: pages go one way; use tx to serve them from the DUT, or rx to fetch them there".into());
        }
        let (role, flows, seconds) = (server_role(load), load.whole(FLOWS), context.limit.as_secs());
        let (address, workers) = (context.end(role).address, context.end(role).cpus().len());
        let client_address = context.end(role.peer()).address;
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .join(" ");
        let config = format!(
            "daemon off; pid nginx.pid; error_log stderr; worker_processes {workers};\n\
             events {{ worker_connections {}; }}\n\
             http {{ access_log off; sendfile on; open_file_cache max=1; {scratch}\n\
             keepalive_requests 2000000000; keepalive_timeout {seconds}s; send_timeout {seconds}s;\n\
             server {{ listen {address}:{port} reuseport backlog=8192; root .; allow {client_address}; deny all; }} }}\n",
            2 * flows + 64
        );
        let server = context.program(role, Side::Server, *port, "nginx -p ./ -c nginx.conf");
        let server = server.with_file("nginx.conf", &config).behind([
            "sh",
            "-c",
            MAKE_PAGE,
            &load.whole(FILE_BYTES).to_string(),
        ]);
        // It keeps a counter for each microsecond up to its timeout, and leaves slower requests out.
        let client = format!(
            "wrk -t {} -c {flows} -d {seconds}s --timeout 30s -s report.lua http://{address}:{port}/page",
            context.threads(role.peer(), flows)
        );
        let client =
            context.program(role.peer(), Side::Meter, *port, &client).saying("connections").interrupted();
        let programs = vec![server, client.with_file("report.lua", requests::WRK_SCRIPT)];
        Ok(WorkloadPlan { programs, ports: 1, connections: flows as usize, ..WorkloadPlan::default() })
    }

    /// A page can take longer than the window, so that none is finished although data moves.
    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        requests::wrk(stdout(meters)).unwrap_or_else(|| Err("wrk reported no result".into()))
    }

    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        Some(RequestShape::new(load.whole(FILE_BYTES), HEADER_BYTES, load.whole(FLOWS)))
    }
}
