package agentbox

import (
	"bytes"
	"context"
	"io"
)

// FileOptions are those of Download and Upload.
type FileOptions struct {
	User string `json:"user"` // default: the box's
	Mode uint32 `json:"mode"` // for Upload: permission bits, such as 0o755
}

// ReadFile returns a guest's file of up to 256 MiB. A relative path starts at the workspace.
func (box *Box) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return outputOf(box.begin(ctx, "read", map[string]string{"path": path}))
}

// WriteFile replaces a guest's file.
func (box *Box) WriteFile(ctx context.Context, path string, data []byte) error {
	return box.Upload(ctx, path, bytes.NewReader(data), FileOptions{})
}

// Download copies a guest's file of any size to a writer.
func (box *Box) Download(ctx context.Context, path string, to io.Writer, options FileOptions) error {
	if to == nil {
		return fail(ErrInvalid, "the writer is nil")
	}
	op, err := box.begin(ctx, "read", merged(options, "path", path))
	if err == nil {
		_, err = op.wait([2]io.Writer{to, io.Discard})
	}
	return err
}

// Upload replaces a guest's file with what a reader gives. If that fails, the file stays as it was.
func (box *Box) Upload(ctx context.Context, path string, from io.Reader, options FileOptions) error {
	if from == nil {
		return fail(ErrInvalid, "the reader is nil")
	}
	op, err := box.begin(ctx, "write", merged(options, "path", path))
	if err != nil {
		return err
	}
	defer op.feedMeanwhile(ctx, from)()
	return errorOf(op, nil)
}
