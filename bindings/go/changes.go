package agentbox

import "context"

// Changes is a frozen set of what differs in the workspace (docs/guides/changes.md). Whatever the
// guest does later, this is what Patch shows and Export applies.
type Changes struct {
	Set     string   `json:"set"` // its id
	Files   []Change `json:"files"`
	Added   int      `json:"added"` // lines
	Removed int      `json:"removed"`

	box *Box
}

// Change is one file of a set.
type Change struct {
	Path     string   `json:"path"`
	OldPath  string   `json:"old_path"`
	Change   string   `json:"change"` // "added", "modified", "deleted", "renamed" or "mode"
	Type     string   `json:"type"`   // "file" or "link"
	Size     int64    `json:"size"`
	Binary   bool     `json:"binary"`
	Added    int      `json:"added"` // lines
	Removed  int      `json:"removed"`
	Risks    []string `json:"risks"`    // why an export would hold it back
	Conflict bool     `json:"conflict"` // it has changed on the host too
}

// Changes freezes what differs in the workspace, or beneath the given paths.
func (box *Box) Changes(ctx context.Context, paths ...string) (*Changes, error) {
	options := struct {
		Paths []string `json:"paths"`
	}{paths}
	changes, err := resultOf[*Changes](box.begin(ctx, "changes", options))
	if err != nil {
		return nil, err
	}
	changes.box = box
	return changes, nil
}

// PatchOptions are those of Patch.
type PatchOptions struct {
	Paths       []string `json:"paths"`        // only these files and folders; nil means all
	AllowedOnly bool     `json:"allowed_only"` // leave out what on_export denies
}

// Patch gives the set as a patch for `git apply`.
func (c *Changes) Patch(ctx context.Context, options PatchOptions) ([]byte, error) {
	return outputOf(c.box.begin(ctx, "patch", merged(options, "set", c.Set)))
}

// Side is a version of a file.
type Side string

// The sides.
const (
	NewSide  Side = "new"  // as the guest left it
	OldSide  Side = "old"  // as it went in
	HostSide Side = "host" // as it is on the host now
)

// Content gives one file of the set.
func (c *Changes) Content(ctx context.Context, path string, side Side) ([]byte, error) {
	options := map[string]any{"set": c.Set, "path": path, "side": side}
	return outputOf(c.box.begin(ctx, "content", options))
}

// ExportOptions are those of Export.
type ExportOptions struct {
	Paths     []string `json:"paths"`     // only these files and folders; nil means all
	Risky     []string `json:"risky"`     // take these despite their risks
	Overwrite []string `json:"overwrite"` // take these despite a conflict
	DryRun    bool     `json:"dry_run"`
}

// Exported says what an export did.
type Exported struct {
	Applied []Applied `json:"applied"`
	Held    []Held    `json:"held"`
	Newer   int       `json:"newer"` // changes that the box has made since the set was frozen
}

// Applied is a file that an export changed on the host.
type Applied struct {
	Path   string `json:"path"`
	Change string `json:"change"`
	Merged bool   `json:"merged"` // with an edit on the host
}

// Held is a file that an export held back.
type Held struct {
	Path   string `json:"path"`
	Why    string `json:"why"` // "risk", "conflict", "policy" or "stale"
	Reason string `json:"reason"`
}

// Export applies the set to the workspace on the host. Holding files back is no error: see Held.
func (c *Changes) Export(ctx context.Context, options ExportOptions) (Exported, error) {
	return resultOf[Exported](c.box.begin(ctx, "export", merged(options, "set", c.Set)))
}

// Refresh sends the user's edits into the box, and returns the paths that conflicted.
func (box *Box) Refresh(ctx context.Context) (conflicts []string, err error) {
	result, err := resultOf[map[string][]Held](box.begin(ctx, "refresh", nil))
	for _, file := range result["conflicts"] {
		conflicts = append(conflicts, file.Path)
	}
	return conflicts, err
}
