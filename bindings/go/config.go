package agentbox

// #include <agentbox.h>
import "C"

import (
	"sort"
	"unsafe"
)

// Config says what a box may do, and how it is started. The zero Config grants nothing: no
// workspace, no network.
type Config struct {
	// The layers of the policy (docs/reference/policy.md), in the order in which they apply. Each is
	// optional.
	Project    string         // a folder, for the layers that the command line starts with there
	PolicyFile string         // a Lua policy's path
	Lua        string         // a Lua policy's source
	Settings   map[string]any // a policy's table, such as {"allow": []string{"example.com"}}
	Image      string         // short for the setting image
	Workspace  string         // short for the setting workspace.path

	// The program's own part in the policy.
	OnDNS, OnConnect, OnRequest, OnResponse, OnExport Hook
	// OnAsk answers when the verdict is to ask. Without it, asking denies.
	OnAsk Hook

	// OnEvent is called in order, on a goroutine of its own. While it is 4,096 events behind, further
	// ones are dropped; the audit log's file is always whole.
	OnEvent func(Event)

	Name    string         // keep the box under this name, or resume it
	Options map[string]any // other options of abx_box_start(), such as {"sync": true}
}

// Event is news of a box.
type Event struct {
	Kind   string         // "notice", "progress", "state" or "audit"
	Fields map[string]any // as agentbox.h lists them for each
}

// callbacks are the user's functions, which a box keeps.
type callbacks struct {
	hooks   map[string]Hook
	onEvent func(Event)
}

func (config *Config) callbacks() *callbacks {
	hooks := map[string]Hook{
		"on_dns": config.OnDNS, "on_connect": config.OnConnect, "on_request": config.OnRequest,
		"on_response": config.OnResponse, "on_export": config.OnExport, "ask": config.OnAsk,
	}
	for name, hook := range hooks {
		if hook == nil {
			delete(hooks, name)
		}
	}
	return &callbacks{hooks, config.OnEvent}
}

func (c *callbacks) hookNames() (names []string) {
	if c != nil {
		for name := range c.hooks {
			names = append(names, name)
		}
	}
	return names
}

// inherit asks the library whether a fork inherits, and if so adds its source's callbacks. asked is
// a bool, or nil if the user did not say.
func (c *callbacks) inherit(source *callbacks, asked any, keys []string) (bool, error) {
	var s scratch
	defer s.free()
	options := s.value(struct {
		Inherit     any      `json:"inherit"`
		Keys        []string `json:"keys"`
		Hooks       []string `json:"hooks"`
		SourceHooks []string `json:"source_hooks"`
	}{asked, keys, c.hookNames(), source.hookNames()})
	if s.err != nil {
		return false, s.err
	}
	var problem *C.char
	status := C.abx_fork_inherits(options, &problem)
	defer C.abx_free(unsafe.Pointer(problem))
	if status > 0 && source != nil {
		for name, hook := range source.hooks {
			c.hooks[name] = hook
		}
		if c.onEvent == nil {
			c.onEvent = source.onEvent
		}
	}
	return status > 0, failure(status, problem)
}

// keys names what the layers set, as abx_fork_inherits() takes it.
func (config *Config) keys() (keys []string) {
	for key, text := range map[string]string{
		"project": config.Project, "policy": config.PolicyFile, "lua": config.Lua,
		"image": config.Image, "workspace": config.Workspace,
	} {
		if text != "" {
			keys = append(keys, key)
		}
	}
	for key := range config.Settings {
		keys = append(keys, key)
	}
	sort.Strings(keys)
	return keys
}

func (config *Config) startOptions() map[string]any {
	options := map[string]any{}
	for key, value := range config.Options {
		options[key] = value
	}
	if config.Name != "" {
		options["name"] = config.Name
	}
	return options
}

func (s *scratch) config(config *Config) *C.abx_config {
	var made *C.abx_config
	s.check(C.abx_config_new(&made))
	s.releases = append(s.releases, func() { C.abx_config_free(made) })
	if config.Project != "" {
		s.check(C.abx_config_add_project(made, s.text(config.Project), nil))
	}
	if config.PolicyFile != "" {
		s.check(C.abx_config_add_file(made, s.text(config.PolicyFile)))
	}
	if config.Lua != "" {
		s.check(C.abx_config_add_lua(made, s.text("Config.Lua"), s.text(config.Lua), C.size_t(len(config.Lua))))
	}
	if len(config.Settings) > 0 {
		s.check(C.abx_config_add(made, s.text("Config.Settings"), s.value(config.Settings)))
	}
	if config.Image != "" {
		s.check(C.abx_config_set(made, s.text("image"), s.text(config.Image)))
	}
	if config.Workspace != "" {
		s.check(C.abx_config_set(made, s.text("workspace.path"), s.text(config.Workspace)))
	}
	hooks := config.callbacks().hooks
	for _, name := range []string{"on_dns", "on_connect", "on_request", "on_response", "on_export"} {
		if hooks[name] != nil {
			s.check(C.abx_config_add_hook(made, s.text(name)))
		}
	}
	return made
}
