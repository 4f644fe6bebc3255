-- For a stranger's repository: offline, no secrets, no project policy, changes discarded
return { untrusted = true, offline = true, no_secrets = true }
