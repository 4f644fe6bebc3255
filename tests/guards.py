"""Removes the guards of the promises, one at a time, and checks that a test fails: `./dev guards`.

It works on a copy of the source in build-guards/.
"""
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[1]
COPY = SOURCE / "build-guards"


class Guard(NamedTuple):
    promise: str
    file: str
    text: str
    without: str
    test: str


GUARDS = [
    Guard("nothing leaves by default", "policy/verdict.c", "out->unnamed = true;",
          "out->allowed = true;", "net/test_network.py::test_nothing_leaves_without_a_rule"),
    Guard("a broken hook denies", "policy/hook.c", "answer->verdict = ABX_DENY;",
          "answer->verdict = ABX_PASS;",
          "net/test_policy.py::test_a_broken_or_slow_hook_denies_and_the_box_goes_on"),
    Guard("the server name agrees", "http/greet.c", "strcmp(server_name, conn->host) == 0",
          "true", "net/test_proxy_tls.py::test_the_server_name_must_agree"),
    Guard("each Host agrees", "http/examine.c", "|| !check_host_field(exchange)", "",
          "net/test_proxy_tls.py::test_a_second_request_for_another_host_is_refused"),
    Guard("a secret needs verified TLS", "tls/client.c", "SSL_VERIFY_PEER", "SSL_VERIFY_NONE",
          "net/test_secrets.py::test_a_false_host_a_redirect_or_an_unverified_server_gets_nothing"),
    Guard("an echoed secret is masked", "http/exchange.c", "if (secret->value) abx__masker",
          "if (false) abx__masker",
          "net/test_secrets.py::test_a_later_request_without_the_secret_is_masked_too"),
    Guard("AWS keys sign only for their grants", "secrets/aws/grants.c",
          "(grant->write || is_read(asked))", "(true || is_read(asked))",
          "net/test_aws.py::test_boto3_shows_why_a_call_was_refused"),
    Guard("a push over SSH keeps to its limits", "git_ssh/relay.c",
          "if (rc == 0) rc = abx__push_judge(", "if (false) rc = abx__push_judge(",
          "git/test_git_remotes.py::test_a_push_beyond_the_limits_is_rejected_whole_with_the_reason"),
    Guard("a body keeps to its limits", "policy/verdict.c", "(!rules->checks_bodies && ",
          "(true && ",
          "profiles/test_github.py::test_limits_on_bodies_hold_beside_a_wider_rule_and_a_hook"),
    Guard("a helper's word for a server name is not taken", "http/greet.c",
          "if (check_name(conn, hello.server_name))", "if (true)",
          "net/test_hostile_helper.py::test_its_word_for_a_server_name_is_not_taken"),
    Guard("a helper's method is checked again", "http/from_helper.c",
          "!is_method(method) || !is_target", "!is_target",
          "net/test_hostile_helper.py::"
          "test_a_request_that_no_guest_could_make_ends_its_connection[method]"),
    Guard("a helper's target is checked again", "http/from_helper.c",
          "<= ' ' || *text == 0x7f", "== 0x7f",
          "net/test_hostile_helper.py::"
          "test_a_request_that_no_guest_could_make_ends_its_connection[target]"),
    Guard("a helper's fields are digested again", "http/from_helper.c",
          "!head->method || abx__head_digest(head)", "(head->length = -1) == 0",
          "net/test_hostile_helper.py::test_it_cannot_frame_a_request_itself"),
    Guard("a body is no longer than its head says", "http/from_helper.c",
          "data.left > (uint64_t)exchange->upload_left", "false",
          "net/test_hostile_helper.py::"
          "test_a_request_that_no_guest_could_make_ends_its_connection[long-body]"),
    Guard("a body is no shorter than its head says", "http/from_helper.c",
          " || exchange->upload_left > 0", "",
          "net/test_hostile_helper.py::"
          "test_a_request_that_no_guest_could_make_ends_its_connection[short-body]"),
    Guard("a helper cannot hide an upload", "http/conn.c",
          "conn->sent > conn->bodies_sent", "true",
          "net/test_hostile_helper.py::test_it_cannot_hide_an_upload_or_write_to_the_terminal"),
    Guard("a helper's names are checked again", "net/lookup.c",
          "!abx__dns_name_valid(name)", "false",
          "net/test_hostile_helper.py::"
          "test_nonsense_on_the_link_ends_the_helper_and_at_last_the_network"),
    Guard("the network helper is jailed", "os/linux/helper_jail.c",
          "failed = seccomp_load(filter)", "failed = 0",
          "net/test_network_helper.py::test_its_memory_holds_no_secret_that_was_used"),
    Guard("a stalled helper is replaced", "net/supervisor.c",
          "self->silent_pings > MAX_SILENT_PINGS", "false",
          "net/test_network_helper.py::test_its_end_is_reported_and_resets_both_sides[stalled]"),
    Guard("credentials stay out of the copy", "workspace/copy_in/scan.c", "bool credential = ",
          "bool credential = false && ",
          "workspace/test_workspace.py::test_credentials_are_left_out_and_named"),
    Guard("git files lead outside only with a yes", "workspace/git/repository.c", "if (rc <= 0) {",
          "if (false) {",
          "git/test_git_outside.py::test_nothing_leads_outside_unasked_and_own_folders_need_no_yes"),
    Guard("a filtered path never lands unfiltered", "workspace/branch/filters.c",
          "if (had_blob(check, name, id))", "if (had_blob(check, name, id) || id)",
          "git/test_git_filters.py::test_a_filter_from_above_counts_even_once_it_is_removed"),
    Guard("a token in any file stays out", "workspace/copy_in/scan.c", "return !credential_in_it;",
          "return true;",
          "workspace/test_credentials.py::test_untracked_files_are_known_by_content_also_at_a_refresh"),
    Guard("a helper opens only its own files", "os/linux/helper_jail.c",
          "if (abx__landlock_version() == 0) return 0;", "if (jail) return 0;",
          "box/test_helper_jails.py::test_a_mount_server_reaches_only_its_roots"),
    Guard("a mount's jail keeps out secrets' files", "mount/grants.c",
          "? opendir(path) : NULL;", "? NULL : NULL;",
          "box/test_helper_jails.py"
          "::test_a_mount_server_reads_no_secrets_file_and_no_state_beneath_its_roots"),
    Guard("a helper must take its sockets", "net/link.c",
          "if (abx__socket_queued(link->fd) > 0) return false;", "",
          "net/test_hostile_helper.py::test_it_cannot_pile_up_descriptors_by_not_taking_them"),
    Guard("a helper makes only the listed calls", "os/linux/helper_jail.c",
          "if (!failed) failed = seccomp_load(filter);", "",
          "box/test_helper_jails.py::test_the_helper_that_unpacks_reaches_nothing"),
    Guard("a mounted pack hides its secrets", "mount/git.c", "if (start < end) memset",
          "if (false) memset",
          "workspace/test_credentials.py::test_a_mounted_repository_shows_its_history_and_no_secret"),
    Guard("mounts hide credentials", "mount/host.c", "return S_ISDIR(mode) || !abx__mount_hides",
          "return true || !abx__mount_hides",
          "image/test_mounts.py::test_credentials_special_files_and_state_are_hidden"),
    Guard("a newer edit is kept", "workspace/apply/plan.c", "!merged && !file->overwrite", "false",
          "workspace/test_export.py::test_edits_on_both_sides"),
    Guard("rm refuses unexported work", "workspace/branch/unsaved.c",
          "(files.count || commits.count))", "false)",
          "workspace/test_workspace.py::test_a_stopped_box_needs_no_vm_and_guards_its_work"),
    Guard("a hung guest is ended", "box/heartbeat.c", "heartbeat->silent_ms >= limit_ms", "false",
          "box/test_boxes.py::test_a_hostile_guest_ends_its_own_box_and_the_work_survives[hang]"),
    Guard("the signal mask is left alone", "loop/job.c",
          "pthread_sigmask(SIG_SETMASK, &before, NULL);", "",
          "box/test_boxes.py::test_the_library_is_a_good_guest_in_its_process"),
    Guard("no VMM outlives its owner", "os/linux/process.c", "PR_SET_PDEATHSIG, SIGKILL",
          "PR_SET_PDEATHSIG, 0", "vm/test_machine.py::test_killing_the_owner_leaves_no_vmm"),
]


def run(*argv, **options):
    return subprocess.run(argv, cwd=COPY, capture_output=True, text=True, **options)


def copy_source():
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=SOURCE, text=True)
    for name in listing.split("\0")[:-1]:
        if not (COPY / name).exists() or (COPY / name).read_bytes() != (SOURCE / name).read_bytes():
            (COPY / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, COPY / name)
    run("cmake", "-B", "build", "-G", "Ninja", check=True)


def test(*guards):
    """pytest's status, which is 1 only if a test ran and failed."""
    run("ninja", "-C", "build", "agentbox", "agentbox-swapped", "embedder", "http_proxy",
        check=True)
    tests = (f"tests/e2e/{guard.test}" for guard in guards)
    return run("tests/e2e/run", "build", "-x", *tests).returncode


def is_noticed(guard):
    path = COPY / "lib" / guard.file
    whole = path.read_text()
    if whole.count(guard.text) != 1:
        sys.exit(f"lib/{guard.file} no longer has '{guard.text}' exactly once")
    path.write_text(whole.replace(guard.text, guard.without))
    try:
        return test(guard) == 1
    finally:
        path.write_text(whole)


def main():
    copy_source()
    if test(*GUARDS) != 0:
        sys.exit("the tests fail with every guard in place")
    unnoticed = 0
    for guard in GUARDS:
        noticed = is_noticed(guard)
        unnoticed += not noticed
        print(f"{'noticed' if noticed else 'NOT NOTICED'}: {guard.promise}", flush=True)
    return 1 if unnoticed else 0


if __name__ == "__main__":
    sys.exit(main())
