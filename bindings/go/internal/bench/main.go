// Go's side of tests/bench/bench_bindings.py.
package main

import (
	"context"
	"fmt"
	"log"
	"runtime/debug"

	"agentbox"
)

func start() *agentbox.Box {
	box, err := agentbox.Start(context.Background(), agentbox.Config{Image: "busybox"})
	if err != nil {
		log.Fatal(err)
	}
	return box
}

func run(box *agentbox.Box) {
	if result, err := box.Run(context.Background(), "true"); err != nil || result.Status != 0 {
		log.Fatal(result, err)
	}
}

func main() {
	var kept *agentbox.Box
	for {
		var verb string
		var count int
		if _, err := fmt.Scanln(&verb, &count); err != nil {
			return
		}
		if verb == "exec" && kept == nil {
			kept = start()
			defer kept.Close()
		}
		for i := 0; i < count; i++ {
			if verb == "exec" {
				run(kept)
				continue
			}
			box := start()
			run(box)
			box.Close()
		}
		if verb == "cycle" {
			debug.FreeOSMemory()
		}
		fmt.Println("ok")
	}
}
