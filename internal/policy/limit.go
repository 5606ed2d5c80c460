package policy

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// Resolve turns a count, or a percentage of total, into a count of at least 1. It takes "2" for 2 and "10 %" for 10%.
func Resolve(limit intstr.IntOrString, total int) int {
	number, isPercentage := strings.CutSuffix(limit.String(), "%")
	// The CRD admits only numbers. Anything else would come out as 1, the most cautious limit.
	count, _ := strconv.Atoi(strings.TrimSpace(number))
	if isPercentage {
		count = count * total / 100
	}
	return max(count, 1)
}
