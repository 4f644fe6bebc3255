// These boot real VMs. tests/e2e/bindings/test_go.py runs them, in an empty folder and with a rule for its
// web server in $DOCS_RULE.
package agentbox_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"agentbox"
)

var ctx = context.Background()

func TestMain(m *testing.M) {
	if os.Getenv("DOCS_RULE") == "" {
		os.Stderr.WriteString("run these with tests/e2e/run build tests/e2e/bindings/test_go.py\n")
		os.Exit(2)
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func fails(t *testing.T, err, want error, words string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, want, words)
	}
}

func start(t *testing.T, config agentbox.Config) *agentbox.Box {
	config.Image = "busybox"
	box := must(agentbox.Start(ctx, config))
	t.Cleanup(func() { box.Close() })
	return box
}

func sh(script string) agentbox.Command { return agentbox.Command{Args: []string{"sh", "-c", script}} }

func output(box *agentbox.Box, script string) string {
	return string(must(box.Exec(ctx, sh(script))).Stdout)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestWrongConfigs(t *testing.T) {
	cyclic := map[string]any{}
	cyclic["env"] = cyclic
	for words, config := range map[string]agentbox.Config{
		"contains itself": {Settings: cyclic},
		"func()":          {Settings: map[string]any{"on_dns": func() {}}},
		"NaN":             {Settings: map[string]any{"cpus": math.NaN()}},
		"not UTF-8":       {Settings: map[string]any{"\xff": 1}},
		"NUL":             {Lua: "return {}\x00"},
		"'sync'":          {Options: map[string]any{"snyc": true}},
	} {
		fails(t, errorOf(agentbox.Start(ctx, config)), agentbox.ErrInvalid, words)
	}
	fails(t, errorOf(agentbox.Start(ctx, agentbox.Config{Lua: "return { alow = {} }"})), agentbox.ErrPolicy, "allow")
	fails(t, errorOf(agentbox.Open("absent")), fs.ErrNotExist, "absent")
	fails(t, errorOf(new(agentbox.Box).Run(ctx, "true")), agentbox.ErrInvalid, "did not come from")
	fails(t, errorOf(new(agentbox.Changes).Export(ctx, agentbox.ExportOptions{})), agentbox.ErrInvalid, "")
	equal(t, agentbox.Escape("\x1b[2J") != "\x1b[2J" && agentbox.Escape("") == "", true)
}

func TestCommands(t *testing.T) {
	box := start(t, agentbox.Config{})
	broken := errors.New("broken")

	t.Run("wrong arguments", func(t *testing.T) {
		fails(t, errorOf(box.Run(ctx, "a\x00b")), agentbox.ErrInvalid, "NUL")
		fails(t, errorOf(box.Run(nil, "true")), agentbox.ErrInvalid, "context")
		fails(t, errorOf(box.Exec(ctx, agentbox.Command{Timeout: -1})), agentbox.ErrInvalid, "negative")
		fails(t, errorOf(box.Publish(ctx, agentbox.Port{Guest: 1 << 20})), agentbox.ErrInvalid, "")
		fails(t, box.AllowWith(ctx, "a.test", agentbox.AllowOptions{Setup: true, ReadOnly: true}), agentbox.ErrBusy, "set up")
		fails(t, box.DenyWith(ctx, "a.test", agentbox.DenyOptions{Setup: true}), agentbox.ErrBusy, "set up")
		equal(t, strings.Contains(box.SetSecret(ctx, "KEY", "hunter2\x00").Error(), "hunter2"), false)
		equal(t, must(box.Run(ctx, "absent")).Ended, "not_started")
	})
	t.Run("any method is called by its name", func(t *testing.T) {
		equal(t, must(agentbox.Call(ctx, "disk_usage", nil, nil)).Result.(map[string]any)["kinds"] != nil, true)
		equal(t, must(agentbox.Call(ctx, "approvals", nil, map[string]any{"folder": must(os.Getwd())})).Result, []any{})
		config := agentbox.Config{Lua: "return { allow = { 'a.test' } }"}
		checked := must(agentbox.Call(ctx, "check", &config, map[string]any{"url": "https://a.test/"}))
		equal(t, checked.Result.(map[string]any)["verdict"], "allow")
		equal(t, string(must(box.Call(ctx, "exec", map[string]any{"argv": []string{"echo", "hi"}})).Output), "hi\n")
		fails(t, errorOf(box.Call(ctx, "write", map[string]any{"path": "/tmp/file"})), agentbox.ErrInvalid, "would wait")
		equal(t, agentbox.Methods()["prune"].Options["dry_run"], "bool")
	})
	t.Run("many at once", func(t *testing.T) {
		var all sync.WaitGroup
		for i := 0; i < 8; i++ {
			all.Add(1)
			go func(data []byte) {
				defer all.Done()
				result := must(box.Exec(ctx, agentbox.Command{Args: []string{"cat"}, Stdin: bytes.NewReader(data)}))
				equal(t, bytes.Equal(result.Stdout, data), true)
			}(bytes.Repeat([]byte{byte(i)}, 400000))
		}
		all.Wait()
	})
	t.Run("unread output holds the command back", func(t *testing.T) {
		process := must(box.Spawn(ctx, sh("dd if=/dev/zero bs=1M count=8; touch /tmp/written")))
		stdout := process.Stdout()
		must(stdout.Read(make([]byte, 1)))
		equal(t, output(box, "sleep 0.3; ls /tmp/written"), "")
		equal(t, must(io.Copy(io.Discard, stdout)), int64(8<<20-1))
		equal(t, strings.Contains(string(must(process.Wait()).Stderr), "8+0 records"), true)
	})
	t.Run("the context kills it", func(t *testing.T) {
		limited, cancel := context.WithCancel(ctx)
		command := sh("echo $$ >/tmp/pid; echo; exec sleep 600")
		command.Stdout = writerFunc(func(data []byte) (int, error) { cancel(); return len(data), nil })
		fails(t, errorOf(box.Exec(limited, command)), context.Canceled, "")
		equal(t, output(box, "while kill -0 $(cat /tmp/pid); do sleep 0.1; done; echo gone"), "gone\n")
	})
	t.Run("signals and a terminal", func(t *testing.T) {
		command := sh("read x; stty size; exec sleep 600")
		command.TTY = true
		process := must(box.Spawn(ctx, command))
		equal(t, process.Resize(31, 97), nil)
		must(io.WriteString(process.Stdin(), "\n"))
		seen := make([]byte, len("\r\n31 97"))
		must(io.ReadFull(process.Stdout(), seen))
		equal(t, string(seen), "\r\n31 97")
		fails(t, process.Signal(999), agentbox.ErrInvalid, "999")
		equal(t, process.Signal(syscall.SIGTERM), nil)
		equal(t, must(process.Wait()).Status, 143)
		fails(t, errorOf(process.Stdin().Write([]byte("late"))), agentbox.ErrStale, "ended")
	})
	t.Run("a failing reader or writer", func(t *testing.T) {
		equal(t, box.WriteFile(ctx, "/tmp/kept", []byte("old")), nil)
		half := io.MultiReader(strings.NewReader("half"), readerFunc(func([]byte) (int, error) { return 0, broken }))
		fails(t, box.Upload(ctx, "/tmp/kept", half, agentbox.FileOptions{}), broken, "")
		panicking := readerFunc(func([]byte) (int, error) { panic("oops") })
		fails(t, box.Upload(ctx, "/tmp/kept", panicking, agentbox.FileOptions{}), agentbox.ErrInvalid, "oops")
		equal(t, string(must(box.ReadFile(ctx, "/tmp/kept"))), "old")
		endless := sh("yes")
		endless.Stdout = writerFunc(func([]byte) (int, error) { return 0, broken })
		fails(t, errorOf(box.Exec(ctx, endless)), broken, "")
	})
	t.Run("ports", func(t *testing.T) {
		port := must(box.Publish(ctx, agentbox.Port{Guest: 80}))
		equal(t, must(box.Ports(ctx)), []agentbox.Port{port})
		equal(t, box.Unpublish(ctx, port), nil)
		equal(t, len(must(box.Ports(ctx))), 0)
	})
	t.Run("open and list", func(t *testing.T) {
		equal(t, must(agentbox.List(ctx))[0].Name, box.Name())
		other := must(agentbox.Open(box.Name()))
		process := must(other.Spawn(ctx, sh("sleep 600")))
		equal(t, output(other, "echo there"), "there\n")
		other.Close()
		fails(t, errorOf(process.Wait()), agentbox.ErrStale, "closed")
		equal(t, output(box, "echo here"), "here\n")
	})
}

func descriptors() int { return len(must(os.ReadDir("/proc/self/fd"))) }

func processState() []any {
	mask := syscall.Umask(0)
	syscall.Umask(mask)
	state := []any{mask, must(os.Getwd()), descriptors()}
	for _, line := range strings.Split(string(must(os.ReadFile("/proc/self/status"))), "\n") {
		if strings.HasPrefix(line, "SigIgn") || strings.HasPrefix(line, "SigCgt") {
			state = append(state, line)
		}
	}
	return state
}

func deny(context.Context, *agentbox.Question) (agentbox.Verdict, error) { return agentbox.Deny, nil }

func TestAKillForMemory(t *testing.T) {
	box := start(t, agentbox.Config{Settings: map[string]any{"memory": "256M"}})
	equal(t, must(box.Run(ctx, "true")).OOMKilled, false)
	equal(t, must(box.Run(ctx, "tail", "/dev/zero")).OOMKilled, true)
}

func TestHooks(t *testing.T) {
	must(agentbox.List(ctx)) // libuv keeps a pipe from its first loop on
	before := processState()
	requests, closed := make(chan any, 100), make(chan error, 1)
	box := start(t, agentbox.Config{
		Workspace: ".",
		Settings:  map[string]any{"allow": []string{os.Getenv("DOCS_RULE")}},
		OnEvent: func(event agentbox.Event) {
			if event.Kind == "audit" && event.Fields["kind"] == "request" {
				requests <- event.Fields["path"]
				panic("a listener's own fault")
			}
		},
		OnRequest: func(ctx context.Context, q *agentbox.Question) (agentbox.Verdict, error) {
			switch q.Path {
			case "/echo":
				body, whole, err := q.Body(ctx, 100)
				if whole && q.Headers.Get("X-Mark") == "1" {
					q.Respond(agentbox.Response{Status: 200, Body: append(body, output(q.Box(), "echo !")...)})
				}
				return agentbox.Allow, err
			case "/error":
				return agentbox.Allow, errors.New("no")
			case "/header":
				q.SetHeader("X-Bad", "a\r\nb")
			case "/verdict":
				return 77, nil
			case "/ask":
				return agentbox.Ask, nil
			case "/close":
				q.Box().Close()
				closed <- ctx.Err()
			}
			return agentbox.Allow, nil
		},
		OnExport: func(_ context.Context, q *agentbox.Question) (agentbox.Verdict, error) {
			if q.Path == "private" {
				q.SetReason("not that one")
				return agentbox.Deny, nil
			}
			return agentbox.Pass, nil
		},
	})
	equal(t, output(box, "wget -qO- --header 'X-Mark: 1' --post-data hi http://docs.test/echo"), "hi!\n")
	equal(t, output(box, `for p in error header verdict ask fine; do
		wget -qO /dev/null http://docs.test/$p && echo $p; done`), "fine\n")
	for _, path := range []string{"/echo", "/error"} {
		select {
		case seen := <-requests:
			equal(t, seen, path)
		case <-time.After(time.Minute):
			t.Fatal("no event came")
		}
	}

	// A fork keeps the hooks of its source.
	twice := agentbox.ForkOptions{Inherit: true, Config: agentbox.Config{OnExport: deny}}
	fails(t, errorOf(box.Fork(ctx, twice)), agentbox.ErrPolicy, "on_export")
	fork := must(box.Fork(ctx, agentbox.ForkOptions{}))
	equal(t, output(fork, "wget -qO- --header 'X-Mark: 1' --post-data fork http://docs.test/echo"), "fork!\n")
	fork.Close()

	// Its settings add to the source's, unless they are to replace them.
	more := agentbox.Config{Settings: map[string]any{"env": map[string]string{"A": "1"}}}
	fork = must(box.Fork(ctx, agentbox.ForkOptions{Config: more}))
	equal(t, output(fork, "wget -qO- --header 'X-Mark: 1' --post-data $A http://docs.test/echo"), "1!\n")
	fork.Close()
	whole := agentbox.ForkOptions{Config: agentbox.Config{Image: "busybox", OnExport: deny}}
	fails(t, errorOf(box.Fork(ctx, whole)), agentbox.ErrInvalid, "'image'")
	whole.Replace, whole.Config.Workspace = true, "."
	fork = must(box.Fork(ctx, whole))
	equal(t, must(fork.Run(ctx, "wget", "-qO-", "http://docs.test/")).Status, 1)
	fork.Close()

	output(box, `echo 1 >private; echo 2 >"$(printf 'caf\351')"`)
	changes := must(box.Changes(ctx))
	equal(t, changes.Files[0].Path, "caf\xe9")
	equal(t, string(must(changes.Content(ctx, "caf\xe9", agentbox.NewSide))), "2\n")
	equal(t, len(must(changes.Export(ctx, agentbox.ExportOptions{Paths: []string{}})).Applied), 0)
	exported := must(changes.Export(ctx, agentbox.ExportOptions{}))
	equal(t, exported.Applied, []agentbox.Applied{{Path: "caf\xe9", Change: "added"}})
	equal(t, exported.Held, []agentbox.Held{{Path: "private", Why: "policy", Reason: "not that one"}})

	fails(t, errorOf(box.Run(ctx, "wget", "http://docs.test/close")), agentbox.ErrStale, "closed")
	equal(t, <-closed, context.Canceled)
	fails(t, errorOf(box.Fork(ctx, agentbox.ForkOptions{})), agentbox.ErrStale, "closed")
	fails(t, errorOf(changes.Patch(ctx, agentbox.PatchOptions{})), agentbox.ErrStale, "closed")
	equal(t, processState(), before)
}
