package observer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

const reconnectAfter = 250 * time.Millisecond

// ErrGap means that writes may have been missed, so that the history proves nothing.
var ErrGap = errors.New("the history has a gap")

// Server is an API server. It must be able to resume a watch after a restart, so it can have no watch cache for the
// watched kinds, and must not compact etcd.
type Server struct {
	URL    string
	Client *http.Client
}

// Snapshot is the latest version of every object, by kind and name.
type Snapshot map[Kind]map[string]*Object

func (s Snapshot) apply(e Event) {
	if s[e.Kind] == nil {
		s[e.Kind] = map[string]*Object{}
	}
	if s[e.Kind][e.Object.Name] = e.Object; e.Gone {
		delete(s[e.Kind], e.Object.Name)
	}
}

// Recorder keeps every write to the watched kinds.
type Recorder struct {
	streams []stream

	mu     sync.Mutex
	events []Event
	latest Snapshot
	gap    error
}

type stream struct {
	Server
	kind Kind
	path string
}

// Record follows one namespace, and the Nodes, until ctx ends. It must begin before any of them exists.
func Record(ctx context.Context, management, workload Server, namespace string) (*Recorder, error) {
	in := "/namespaces/" + namespace + "/"
	return record(ctx,
		stream{management, Machines, "/apis/cluster.x-k8s.io/v1beta2" + in},
		stream{management, Deployments, "/apis/cluster.x-k8s.io/v1beta2" + in},
		stream{management, Instances, "/apis/infrastructure.cluster.x-k8s.io/v1alpha1" + in},
		stream{management, Policies, "/apis/interlock.cluster.x-k8s.io/v1alpha1" + in},
		stream{workload, Nodes, "/api/v1/"},
		stream{workload, Pods, "/api/v1" + in},
	)
}

func record(ctx context.Context, streams ...stream) (*Recorder, error) {
	r := &Recorder{streams: streams, latest: Snapshot{}}
	for _, s := range streams {
		items, version, err := s.list(ctx)
		if err != nil {
			return nil, err
		}
		if len(items) > 0 {
			return nil, fmt.Errorf("%w: there are %s already", ErrGap, s.kind)
		}
		go r.follow(ctx, s, version)
	}
	return r, nil
}

func (r *Recorder) follow(ctx context.Context, s stream, version string) {
	for ctx.Err() == nil {
		if err := r.watch(ctx, s, &version); errors.Is(err, ErrGap) {
			r.mu.Lock()
			r.gap = err
			r.mu.Unlock()
			return
		}
		time.Sleep(reconnectAfter)
	}
}

// watch records until the stream breaks, and leaves in version where to resume.
func (r *Recorder) watch(ctx context.Context, s stream, version *string) error {
	response, err := s.get(ctx, "?watch=true&resourceVersion="+*version)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for decoder := json.NewDecoder(response.Body); ; {
		var change struct {
			Type   string
			Object json.RawMessage
		}
		if err := decoder.Decode(&change); err != nil {
			return err
		}
		if change.Type == "ERROR" {
			var failure struct{ Code int }
			if json.Unmarshal(change.Object, &failure) == nil && failure.Code == http.StatusGone {
				return fmt.Errorf("%w: watching %s: %s", ErrGap, s.kind, change.Object)
			}
			return errors.New(string(change.Object))
		}
		e := Event{Kind: s.kind, Gone: change.Type == "DELETED", Object: &Object{}}
		if err = json.Unmarshal(change.Object, e.Object); err == nil {
			e.Revision, err = strconv.ParseInt(e.Object.ResourceVersion, 10, 64)
		}
		if err != nil {
			return fmt.Errorf("%w: reading %s: %w", ErrGap, s.kind, err)
		}
		*version = e.Object.ResourceVersion
		r.mu.Lock()
		r.events = append(r.events, e)
		r.latest.apply(e)
		r.mu.Unlock()
	}
}

// Latest is what the streams have shown so far. Unlike History, it may be further on for one kind than for another.
func (r *Recorder) Latest() Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	snapshot := Snapshot{}
	for kind, objects := range r.latest {
		snapshot[kind] = maps.Clone(objects)
	}
	return snapshot
}

// History returns, in order, the writes up to a revision that every stream has reached. It fails while a stream is
// behind its server, and for good with ErrGap.
func (r *Recorder) History(ctx context.Context) ([]Event, error) {
	var complete int64
	for _, s := range r.streams {
		items, version, err := s.list(ctx)
		if err != nil {
			return nil, err
		}
		if complete == 0 {
			// The other lists are later.
			if complete, err = strconv.ParseInt(version, 10, 64); err != nil {
				return nil, err
			}
		}
		if err := r.caughtUp(s.kind, items); err != nil {
			return nil, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	history := slices.DeleteFunc(slices.Clone(r.events), func(e Event) bool { return e.Revision > complete })
	slices.SortFunc(history, func(a, b Event) int { return cmp.Compare(a.Revision, b.Revision) })
	return history, nil
}

func (r *Recorder) caughtUp(kind Kind, items []Object) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.latest[kind]
	differs := func(o Object) bool { return seen[o.Name] == nil || seen[o.Name].ResourceVersion != o.ResourceVersion }
	if r.gap == nil && (len(items) != len(seen) || slices.ContainsFunc(items, differs)) {
		return fmt.Errorf("the watch of %s is behind", kind)
	}
	return r.gap
}

func (s stream) list(ctx context.Context) (items []Object, version string, err error) {
	response, err := s.get(ctx, "")
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	var list struct {
		Metadata Metadata
		Items    []Object
	}
	err = json.NewDecoder(response.Body).Decode(&list)
	return list.Items, list.Metadata.ResourceVersion, err
}

func (s stream) get(ctx context.Context, query string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+s.path+string(s.kind)+query, nil)
	if err != nil {
		return nil, err
	}
	response, err := s.Client.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	response.Body.Close()
	if response.StatusCode == http.StatusGone {
		return nil, fmt.Errorf("%w: reading %s: %s", ErrGap, s.kind, response.Status)
	}
	return nil, fmt.Errorf("reading %s: %s", s.kind, response.Status)
}
