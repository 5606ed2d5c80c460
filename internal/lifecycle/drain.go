package lifecycle

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain"
)

// drain is the one way in which pods leave a Node, for a deletion and for a maintenance alike. A step that has to
// come before any eviction belongs here. It returns a report for each pass.
func (l *life) drain(passes ...Pass) ([]drain.Report, *stop) {
	if s := l.cordon(); s != nil {
		return nil, s
	}
	return l.goOverPods(passes...)
}

// look reports on the Node's pods and changes nothing.
func (l *life) look(startedAt time.Time) (drain.Report, *stop) {
	return only(l.goOverPods(Pass{Mode: drain.Observe, StartedAt: startedAt}))
}

func (l *life) goOverPods(passes ...Pass) ([]drain.Report, *stop) {
	answer, s := l.ask(Drain{passes})
	for _, report := range answer.Reports {
		l.recheck(report.RecheckAt)
	}
	return answer.Reports, s
}

// only is for a drain of one pass.
func only(reports []drain.Report, s *stop) (drain.Report, *stop) {
	if s != nil {
		return drain.Report{}, s
	}
	return reports[0], nil
}

func (l *life) cordon() *stop {
	if l.Node.Trouble != nil || l.node.Spec.Unschedulable {
		return troubled(l.Node.Trouble)
	}
	return l.do(Cordon{})
}

// uncordon leaves someone else's cordon alone.
func (l *life) uncordon() *stop {
	if l.node == nil || !metav1.HasAnnotation(l.node.ObjectMeta, interlockv1.CordonAnnotation) {
		return nil
	}
	return l.do(Uncordon{})
}

// reportDrainTrouble says that nothing is known of a drain, if that is why it has stopped.
func (l *life) reportDrainTrouble(s *stop) *stop {
	if s.trouble != nil {
		hold := holdFor(s.trouble)
		l.setCondition(interlockv1.DrainingSucceededCondition, metav1.ConditionUnknown, hold.Reason, hold.Message)
	}
	return s
}

// timeLimit is when a drain has had so many seconds. Its start is stored in whole seconds, so one more keeps the
// limit from coming early.
func timeLimit(started time.Time, seconds int32) time.Time {
	return started.Add(time.Duration(seconds)*time.Second + time.Second)
}
