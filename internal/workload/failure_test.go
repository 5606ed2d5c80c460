package workload

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"unique"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAWatchThatBreaksAfterItHasSyncedAnswersNothing(t *testing.T) {
	g := NewWithT(t)
	var broken atomic.Bool
	var open atomic.Pointer[apiwatch.RaceFreeFakeWatcher]
	refused, kind := errors.New("refused"), nodeKind
	kind.listWatch = func(clients, watchKey) cache.ListerWatcher {
		return &cache.ListWatch{
			ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
				if broken.Load() {
					return nil, refused
				}
				return &corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, nil
			},
			WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
				if broken.Load() || options.SendInitialEvents != nil {
					return nil, refused
				}
				open.Store(apiwatch.NewRaceFreeFake())
				return open.Load(), nil
			},
		}
	}
	c := newCluster(client.ObjectKey{}, &Tracker{})
	c.err = nil
	defer c.disconnect()
	read := func() error {
		_, err := c.subscribe(reader{}, kind, topic{unique.Make(nodesKey), wholeWatch})
		return err
	}
	g.Eventually(read, "1m").Should(Succeed())
	g.Eventually(open.Load, "1m").ShouldNot(BeNil())

	broken.Store(true)
	open.Load().Stop()
	g.Eventually(read, "1m").Should(MatchError(ErrUnreachable))
	broken.Store(false)
	g.Eventually(read, "1m").Should(Succeed())
}
