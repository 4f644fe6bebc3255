// The scenario that every binding runs; tests/e2e/support/scenario.py describes its steps.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"agentbox"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func codeOf(_ any, err error) string {
	var code agentbox.Code
	errors.As(err, &code)
	return code.Name()
}

func trim(text []byte) string { return string(bytes.TrimSpace(text)) }

func onRequest(_ context.Context, q *agentbox.Question) (agentbox.Verdict, error) {
	switch q.Path {
	case "/late":
		time.Sleep(50 * time.Millisecond)
		q.SetHeader("X-Hook", "late")
		return agentbox.Allow, nil
	case "/no":
		return agentbox.Deny, nil
	case "/raise":
		panic("as the scenario asks")
	}
	return agentbox.Pass, nil
}

func commands(ctx context.Context, box *agentbox.Box) {
	result := must(box.Run(ctx, "sh", "-c", "echo out; echo err >&2; exit 3"))
	fmt.Println("exec:", result.Status, trim(result.Stdout), trim(result.Stderr))

	input := bytes.NewReader(make([]byte, 1<<20))
	result = must(box.Exec(ctx, agentbox.Command{Args: []string{"cat"}, Stdin: input}))
	fmt.Println("stdin:", len(result.Stdout))

	script := "echo ready; read x; echo got $x"
	process := must(box.Spawn(ctx, agentbox.Command{Args: []string{"sh", "-c", script}}))
	defer process.Close()
	lines := bufio.NewReader(process.Stdout())
	if must(lines.ReadString('\n')) == "ready\n" {
		must(io.WriteString(process.Stdin(), "ping\n"))
	}
	fmt.Println("stream:", trim(must(io.ReadAll(lines))), must(process.Wait()).Status)

	slow := agentbox.Command{Args: []string{"sleep", "600"}, Timeout: 100 * time.Millisecond}
	result = must(box.Exec(ctx, slow))
	fmt.Println("deadline:", result.Status, result.Ended)

	check(box.WriteFile(ctx, "/tmp/bytes", []byte{0x00, 0xff, 0x0a}))
	fmt.Printf("file: %x\n", must(box.ReadFile(ctx, "/tmp/bytes")))
	fmt.Println("missing:", codeOf(box.ReadFile(ctx, "missing")))
}

func network(ctx context.Context, box *agentbox.Box) {
	result := must(box.Run(ctx, "sh", "-c", `for p in rules late no raise lua; do
		wget -qO /dev/null http://docs.test/$p && echo -n $p ''; done`))
	fmt.Println("policy:", trim(result.Stdout))

	fmt.Println("port:", must(box.Publish(ctx, agentbox.Port{Guest: 8000})).Host)
	fmt.Println("served:", must(box.Run(ctx, "nc", "-l", "-p", "8000", "-e", "echo", "pong")).Status)
}

func review(ctx context.Context, box *agentbox.Box) {
	must(box.Run(ctx, "sh", "-c", "echo two >>a.txt; echo new >b.txt"))
	changes := must(box.Changes(ctx))
	fmt.Print("changes:")
	for _, file := range changes.Files {
		fmt.Print(" ", file.Change, " ", file.Path)
	}

	check(box.WriteFile(ctx, "late.txt", []byte("late\n")))
	fmt.Print("\npatch:")
	for _, line := range strings.Split(string(must(changes.Patch(ctx, agentbox.PatchOptions{}))), "\n") {
		if strings.HasPrefix(line, "+") && !strings.HasPrefix(line, "++") {
			fmt.Print(" ", line)
		}
	}

	fmt.Print("\nexport:")
	for _, file := range must(changes.Export(ctx, agentbox.ExportOptions{})).Applied {
		fmt.Print(" ", file.Path)
	}
	fmt.Println()
}

func branch(ctx context.Context, box *agentbox.Box) {
	const state = "/tmp/state"
	check(box.WriteFile(ctx, state, []byte("before")))
	must(box.Snapshot(ctx, agentbox.SnapshotOptions{Tag: "s"}))
	check(box.WriteFile(ctx, state, []byte("after")))
	must(box.Restore(ctx, "s", agentbox.RestoreOptions{Force: true}))
	fmt.Println("restore:", trim(must(box.ReadFile(ctx, state))))

	fork := must(box.Fork(ctx, agentbox.ForkOptions{}))
	defer fork.Close()
	check(fork.WriteFile(ctx, state, []byte("forked")))
	fmt.Println("fork:", trim(must(fork.ReadFile(ctx, state))), trim(must(box.ReadFile(ctx, state))))
}

func useBox(ctx context.Context, policy string) *agentbox.Box {
	box := must(agentbox.Start(ctx, agentbox.Config{
		Image: "busybox", Workspace: ".", Lua: policy, OnRequest: onRequest,
	}))
	defer box.Close()
	fmt.Println("start:", must(box.Inspect(ctx)).State)
	commands(ctx, box)
	network(ctx, box)
	review(ctx, box)
	branch(ctx, box)
	return box
}

func main() {
	ctx := context.Background()
	mistake := agentbox.Config{Settings: map[string]any{"memory": "lots"}}
	fmt.Println("mistake:", codeOf(agentbox.Start(ctx, mistake)))
	fmt.Println("closed:", codeOf(useBox(ctx, os.Args[1]).Run(ctx, "true")))
}
