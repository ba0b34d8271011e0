package harness

import (
	"fmt"
	"math"
	"slices"
)

// Rounds measures each contender once in each round, and returns the results by contender and round.
// Every other round runs backwards, so that a drift in the machine's speed favours nobody.
func Rounds[C, R any](rounds int, contenders []C, measure func(c C, round int) (R, error)) ([][]R, error) {
	if rounds < 1 {
		return nil, fmt.Errorf("%d rounds measure nothing", rounds)
	}
	results := make([][]R, len(contenders))
	for round := range rounds {
		for n := range contenders {
			if round%2 == 1 {
				n = len(contenders) - 1 - n
			}
			result, err := measure(contenders[n], round)
			if err != nil {
				return nil, err
			}
			results[n] = append(results[n], result)
		}
	}
	return results, nil
}

// A Series holds one figure for each round.
type Series []float64

// SeriesOf picks a figure from each round's result.
func SeriesOf[R any](results []R, figure func(R) float64) Series {
	s := make(Series, len(results))
	for round, result := range results {
		s[round] = figure(result)
	}
	return s
}

// Over divides round by round, since only figures of the same round are comparable.
func (s Series) Over(divisor Series) Series {
	ratios := make(Series, len(s))
	for round := range s {
		ratios[round] = s[round] / divisor[round]
	}
	return ratios
}

// Quantile interpolates between the sorted figures. It is NaN if there are none.
func (s Series) Quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	whole, fraction := math.Modf(q * float64(len(s)-1))
	low := int(whole)
	return sorted[low] + fraction*(sorted[min(low+1, len(s)-1)]-sorted[low])
}

// Median is Quantile(0.5).
func (s Series) Median() float64 { return s.Quantile(0.5) }
