module agentbox

go 1.19
