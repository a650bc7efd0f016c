// A definition for `aggpipe refresh`: how many posts have each hashtag.
{
  source: "posts",
  into: "tag_counts",
  map: function () { this.hashtags.forEach(tag => emit(tag, 1)) },
  reduce: function (tag, counts) { return Array.sum(counts) },
}
