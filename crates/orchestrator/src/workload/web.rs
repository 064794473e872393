//! nginx, serving one page to wrk.

use iommu_lab_counters::apps::requests;
use iommu_lab_types::column::{self, FILE_BYTES, FLOWS};
use iommu_lab_types::{Direction, Metrics, Role};

use super::{Load, RequestShape, Side, Tool, Workload, WorkloadContext, WorkloadPlan, stdout};
use crate::host::JobOutput;

const NGINX: Tool = Tool::named("nginx").known_by("-v", "nginx");
const WRK: Tool = Tool::named("wrk").known_by("-v", "wrk");
/// The page is written out in full, since a file with holes would be sent from one page of zeros.
const MAKE_PAGE: &str = r#"chmod a+x . && head -c "$0" /dev/zero >page && chmod a+r page && exec "$@""#;
/// The most that the headers of nginx's response take.
const HEADER_BYTES: u32 = 300;

pub struct Nginx;

/// The page goes from the server to the client.
fn server_role(load: &Load) -> Role {
    if load.direction == Direction::Rx { Role::Generator } else { Role::Dut }
}

impl Workload for Nginx {
    fn all_tools(&self) -> &'static [Tool] {
        &[NGINX, WRK]
    }

    fn uses_tool(&self, tool: Tool, load: &Load, role: Role) -> bool {
        tool == if role == server_role(load) { NGINX } else { WRK }
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[FLOWS, FILE_BYTES]
    }

    fn own_defaults(&self) -> &'static [(&'static str, u32)] {
        &[(FLOWS, 32)]
    }

    fn takes(&self, _: &Load, factor: &str) -> bool {
        factor == column::DIRECTION
    }

    fn direction(&self, _: &Load) -> Direction {
        Direction::Tx
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, port, .. } = context;
        if load.direction == Direction::Both {
            return Err("direction=both: pages go one way; use tx to serve them from the DUT, or rx to fetch them there".into());
        }
        let role = server_role(load);
        let flows = load.number(FLOWS);
        let seconds = context.limit.as_secs();
        let address = context.end(role).address;
        let workers = context.end(role).cpus().len();
        let client_address = context.end(role.peer()).address;
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .join(" ");
        let config = format!(
            "daemon off; pid nginx.pid; error_log stderr; worker_processes {workers};\n\
             events {{ worker_connections {}; }}\n\
             http {{ access_log off; sendfile on; open_file_cache max=1; {temp_paths}\n\
             keepalive_requests 2000000000; keepalive_timeout {seconds}s; send_timeout {seconds}s;\n\
             server {{ listen {address}:{port} reuseport backlog=8192; root .; allow {client_address}; deny all; }} }}\n",
            2 * flows + 64
        );
        let server = context.program(role, Side::Server, *port, "nginx -p ./ -c nginx.conf");
        let server = server.with_file("nginx.conf", &config).wrapped_in([
            "sh",
            "-c",
            MAKE_PAGE,
            &load.number(FILE_BYTES).to_string(),
        ]);
        // wrk keeps a counter for each microsecond up to its timeout, and leaves slower requests out.
        let client = format!(
            "wrk -t {} -c {flows} -d {seconds}s --timeout 30s -s report.lua http://{address}:{port}/page",
            context.threads(role.peer(), flows)
        );
        let client = context
            .program(role.peer(), Side::Meter, *port, &client)
            .ready_when_it_prints("connections")
            .stopped_by_sigint();
        let programs = vec![server, client.with_file("report.lua", requests::WRK_SCRIPT)];
        Ok(WorkloadPlan { programs, ports: 1, connections: flows as usize, ..WorkloadPlan::default() })
    }

    /// A page can take longer than the window, so that none is finished although data moves.
    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        requests::wrk(stdout(meters)).unwrap_or_else(|| Err("wrk reported no result".into()))
    }

    fn request_shape(&self, load: &Load, _: &Metrics) -> Option<RequestShape> {
        Some(RequestShape::new(load.number(FILE_BYTES), HEADER_BYTES, load.number(FLOWS)))
    }
}
