package admission

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// smallReview is the size up to which a review uses the reserve and a pooled buffer.
	smallReview = 256 << 10
	// smallReserve keeps ordinary writes moving while large reviews queue.
	smallReserve = 16 << 20
	// budgetWait is how long a review may queue before it is told to come back.
	budgetWait = time.Second
)

// budget bounds the bytes of the reviews in flight.
type budget struct{ small, large *semaphore.Weighted }

func newBudget(large int64) budget {
	return budget{small: semaphore.NewWeighted(smallReserve), large: semaphore.NewWeighted(large)}
}

func (b budget) pool(size int64) *semaphore.Weighted {
	if size <= smallReview {
		return b.small
	}
	return b.large
}

func (b budget) acquire(ctx context.Context, size int64) bool {
	if b.pool(size).TryAcquire(size) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, budgetWait)
	defer cancel()
	return b.pool(size).Acquire(ctx, size) == nil
}

func (b budget) release(size int64) { b.pool(size).Release(size) }
