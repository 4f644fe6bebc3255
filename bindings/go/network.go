package agentbox

import (
	"context"
	"fmt"
)

// Port is a guest's port that is published on the host's loopback.
type Port struct {
	Host  int `json:"host_port"`
	Guest int `json:"port"`
}

func (box *Box) ports(ctx context.Context, options any) ([]Port, error) {
	return resultOf[[]Port](box.begin(ctx, "ports", options))
}

// Ports lists the published ports.
func (box *Box) Ports(ctx context.Context) ([]Port, error) { return box.ports(ctx, nil) }

// Publish publishes a port. For a Host of 0 it chooses a free one, which it returns.
func (box *Box) Publish(ctx context.Context, port Port) (Port, error) {
	ports, err := box.ports(ctx, map[string]string{"add": fmt.Sprintf("%d:%d", port.Host, port.Guest)})
	if err != nil {
		return Port{}, err
	}
	for _, listed := range ports {
		if listed == port {
			return port, nil
		}
	}
	return ports[len(ports)-1], nil
}

// Unpublish undoes Publish.
func (box *Box) Unpublish(ctx context.Context, port Port) error {
	_, err := box.ports(ctx, map[string]string{"remove": fmt.Sprintf("%d:%d", port.Host, port.Guest)})
	return err
}

// Allow adds a rule, such as "example.com" or "api.test:443=127.0.0.1:8443", to the running box.
func (box *Box) Allow(ctx context.Context, rule string) error {
	return box.AllowWith(ctx, rule, AllowOptions{})
}

// AllowOptions are those of AllowWith.
type AllowOptions struct {
	Save     bool `json:"save"`      // keep it for the project
	Setup    bool `json:"setup"`     // it is for the set-up, and not for the box itself
	ReadOnly bool `json:"read_only"` // only GET and HEAD, with no body
}

// AllowWith is Allow with options.
func (box *Box) AllowWith(ctx context.Context, rule string, options AllowOptions) error {
	return errorOf(box.begin(ctx, "allow", merged(options, "rule", rule)))
}

// Deny adds a rule to the running box, and closes the open connections that it covers.
func (box *Box) Deny(ctx context.Context, rule string) error {
	return box.DenyWith(ctx, rule, DenyOptions{})
}

// DenyOptions are those of DenyWith.
type DenyOptions struct {
	Save  bool `json:"save"`  // keep it for the project
	Setup bool `json:"setup"` // it is for the set-up, and not for the box itself
}

// DenyWith is Deny with options.
func (box *Box) DenyWith(ctx context.Context, rule string, options DenyOptions) error {
	return errorOf(box.begin(ctx, "deny", merged(options, "rule", rule)))
}

// SetSecret gives a secret of the policy a new value.
func (box *Box) SetSecret(ctx context.Context, name, value string) error {
	return errorOf(box.begin(ctx, "set_secret", map[string]string{"name": name, "value": value}))
}
