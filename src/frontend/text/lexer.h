#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.h"

namespace kiln::frontend::text {

/// Blocks, function types and size expressions may be nested this deeply, all told.
constexpr int kMaxNesting = 256;

/// A fault at an offset in the text. It is no ModelError, so that handlers of those leave it alone.
class SyntaxError : public std::runtime_error {
 public:
  SyntaxError(size_t offset, const std::string& message) : std::runtime_error(message), offset_(offset) {}

  /// The line and column, the message, and the line itself with a mark.
  std::string describe(std::string_view text) const;

 private:
  size_t offset_;
};

struct Token {
  enum class Kind : uint8_t {
    Word,
    String,  ///< With its quotes and escapes.
    Number,  ///< Without a sign.
    Suffix,  ///< The .1 of size.1
    Label,   ///< $name
    Mark,
    End,
  };

  Kind kind = Kind::End;
  std::string_view text;
  size_t offset = 0;
};

/// A position in the text, with the token that is there. A copy keeps the position.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  const Token& peek() const { return token_; }
  size_t offset() const { return token_.offset; }
  bool isAt(Token::Kind kind) const { return token_.kind == kind; }
  /// For a word or a mark.
  bool isAt(std::string_view text) const { return token_.text == text; }
  Token following() const;
  bool isFollowedBy(std::string_view text) const { return following().text == text; }

  Token take();
  Token take(Token::Kind kind, std::string_view expected);
  bool accept(std::string_view text);
  void expect(std::string_view text);
  /// A word, or what a string stands for.
  std::string takeName(std::string_view expected);
  /// Takes a { and a }, and gives all between them as it is, which starts one byte after the {.
  std::string_view takeRawBraces();

  /// Calls `item` for each item of a list with commas between them, and takes the `close` that ends it.
  template <typename Item>
  void forEachUntil(std::string_view close, Item item) {
    while (!accept(close)) {
      item();
      if (!isAt(close) && !accept(",")) failExpecting(fmt::format("\",\" or \"{}\"", close));
    }
  }

  [[noreturn]] void fail(const std::string& message) const { throw SyntaxError(offset(), message); }
  [[noreturn]] void failExpecting(std::string_view expected) const;

  /// Counts one level of nesting for as long as it lives.
  class Nested {
   public:
    explicit Nested(Lexer& lexer);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --lexer_.depth_; }

   private:
    Lexer& lexer_;
  };

 private:
  void scanFrom(size_t offset);
  Token scanToken(size_t start) const;
  size_t endOfString(size_t start) const;
  size_t endOfNumber(size_t start) const;
  size_t endOfWord(size_t start) const;
  char at(size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }

  std::string_view text_;
  Token token_;
  int depth_ = 0;
};

}  // namespace kiln::frontend::text
