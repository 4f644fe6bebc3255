package agentbox

// #include <agentbox.h>
import "C"

import "context"

// Snapshot describes a saved state of a box.
type Snapshot struct {
	Tag     string `json:"tag"`
	Created int64  `json:"created"` // seconds since 1970
	Size    int64  `json:"size"`    // bytes
	Memory  bool   `json:"memory"`  // it has memory and processes, and not only disks
	Error   string `json:"error"`   // why it cannot be read
}

// SnapshotOptions are those of Snapshot.
type SnapshotOptions struct {
	Tag     string `json:"tag"` // default: "1", "2", ...
	Replace bool   `json:"replace"`
}

// Snapshot saves the box's state.
func (box *Box) Snapshot(ctx context.Context, options SnapshotOptions) (Snapshot, error) {
	return resultOf[Snapshot](box.begin(ctx, "snapshot", options))
}

// Snapshots lists the box's snapshots, oldest first.
func (box *Box) Snapshots(ctx context.Context) ([]Snapshot, error) {
	return resultOf[[]Snapshot](box.begin(ctx, "snapshots", nil))
}

// RemoveSnapshot deletes one.
func (box *Box) RemoveSnapshot(ctx context.Context, tag string) error {
	return errorOf(box.begin(ctx, "remove_snapshot", map[string]string{"tag": tag}))
}

// RestoreOptions are those of Restore.
type RestoreOptions struct {
	Force bool `json:"force"` // even if work would be lost
}

// Restore takes the box back to a snapshot. It fails with ErrUnsaved if that would lose work.
func (box *Box) Restore(ctx context.Context, tag string, options RestoreOptions) (Info, error) {
	return resultOf[Info](box.begin(ctx, "restore", merged(options, "tag", tag)))
}

// ForkOptions are those of Fork.
type ForkOptions struct {
	// Config goes on top of the source's policy and hooks, and cannot have a hook that the source
	// has. One with an image, a workspace, a project or Lua needs either Inherit or Replace.
	Config   Config
	Inherit  bool   // Config goes on top, whatever it has
	Replace  bool   // Config is the fork's whole policy, with all its hooks
	Snapshot string // copy this tag, and not the box as it is now
}

// Fork starts a copy of the box, with its processes running, and returns once it runs. This process
// owns the copy. Either may be closed first.
func (box *Box) Fork(ctx context.Context, options ForkOptions) (*Box, error) {
	if box == nil || box.loop == nil {
		return nil, errNoBox
	}
	if !box.loop.hold() {
		return nil, errClosed
	}
	defer box.loop.release()
	config := &options.Config
	given, callbacks := config.startOptions(), config.callbacks()
	if options.Snapshot != "" {
		given["snapshot"] = options.Snapshot
	}
	if options.Inherit && options.Replace {
		return nil, fail(ErrInvalid, "a fork cannot have both Inherit and Replace")
	}
	if options.Inherit || options.Replace {
		given["inherit"] = options.Inherit
	}
	inherits, err := callbacks.inherit(box.callbacks, given["inherit"], config.keys())
	if err != nil {
		return nil, err
	}
	given["inherit"] = inherits
	return box.loop.startBox(ctx, callbacks, func(s *scratch, out **C.abx_box) error {
		if box.raw == nil {
			return errClosed
		}
		layers, rest := s.config(config), s.value(given)
		return s.call(box.loop, func() C.int32_t { return C.abx_box_fork(box.raw, layers, rest, out) })
	})
}
