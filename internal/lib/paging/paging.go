// Package paging limits the memory that an informer's lists take, where the API server does not stream them. It
// imports client-go, and no other package of Interlock.
package paging

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

const pageSize = 500

// Trimmed makes an informer list in pages, and trims each page in place as it arrives. The informer's own pager would
// keep every object untrimmed until it has them all, and asks for everything at once when it lists again.
func Trimmed(source cache.ListerWatcher, trim cache.TransformFunc) cache.ListerWatcher {
	from := cache.ToListerWatcherWithContext(source)
	pages := pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := from.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		return page, meta.EachListItem(page, func(object runtime.Object) error {
			_, err := trim(object)
			return err
		})
	}}
	return &cache.ListWatch{
		WatchFuncWithContext: from.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// Informers ask for version 0, for which the API server ignores the size of a page.
			options.ResourceVersion, options.Limit = "", pageSize
			// Without copies, one object that never changes would keep the old versions of its whole page in memory.
			list, _, err := pages.ListWithAlloc(ctx, options)
			return list, err
		},
	}
}
