;; Runs the demo to its fault under the Emacs example.  -*- lexical-binding: t -*-
(load (expand-file-name "wavestub.el" (getenv "EXAMPLES")))

(defun type-and-await (command text)
  (with-current-buffer gud-comint-buffer
    (gdb-send (get-buffer-process (current-buffer)) command)
    (while (not (string-search text (buffer-string)))
      (accept-process-output nil 0.1))))

(wavestub (getenv "ADDRESS"))
(while (not gdb-selected-line) (accept-process-output nil 0.1))
(type-and-await "continue" "SIGSEGV")
(while (not (equal gdb-selected-line 24)) (accept-process-output nil 0.1))
(type-and-await "lane print slot > 255" "lanes ")
(princ (format "%s:%d\n" gdb-selected-file gdb-selected-line))
(princ (with-current-buffer gud-comint-buffer (buffer-string)))
